"""A vision transformer, and the loading of pretrained ones from timm and transformers checkpoints."""

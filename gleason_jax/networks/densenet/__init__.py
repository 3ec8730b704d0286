"""DenseNet-121: its structure and the Flax module."""

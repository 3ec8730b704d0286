"""The Xception family: its description, its forward pass and its Flax module."""

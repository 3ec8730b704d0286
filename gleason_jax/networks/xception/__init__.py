"""The Xception family: its architectures, its forward pass, the Flax module and the supernet."""

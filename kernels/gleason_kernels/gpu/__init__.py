"""Pallas kernels for NVIDIA GPUs, and the trial that each must pass on a device before it is used there."""

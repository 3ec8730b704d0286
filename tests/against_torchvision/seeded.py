"""Weights and pixels that are the same with every NumPy, so that only torchvision's outputs have to be stored."""

import math
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("expected.npz")


def pixels():
    return np.random.RandomState(0).randint(0, 256, (1, 64, 96, 3)).astype(np.uint8)


def weights(shapes):
    """For torchvision's names and shapes. No batch norm is near the identity, and activations keep their scale."""
    generator, drawn = np.random.RandomState(1), {}
    for name, shape in sorted(shapes.items()):
        if len(shape) > 1:
            values = generator.normal(0, math.sqrt(1.5 / math.prod(shape[1:])), shape)
        elif name.endswith(("weight", "running_var")):
            values = generator.uniform(0.6, 1.4, shape)
        else:
            values = generator.normal(0, 0.2, shape)
        drawn[name] = np.asarray(values, np.float32)
    return drawn

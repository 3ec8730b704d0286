"""A network's weights as named NumPy arrays: what a model folder stores and the engine takes."""

from collections.abc import Mapping

import numpy as np

Weights = Mapping[str, np.ndarray]

NORM_ARRAYS = ("scale", "bias", "mean", "var")


def norm_as_affine(weights: Weights, norm: str, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """The float32 gain and shift of each channel that equal the batch norm named `norm` at inference."""
    scale, bias, mean, variance = (weights[f"{norm}.{array}"].astype(np.float32) for array in NORM_ARRAYS)
    gain = scale / np.sqrt(variance + epsilon)
    return gain, bias - mean * gain

"""The names and shapes of an Xception's weights, and folding its batch norms into them."""

import numpy as np

from gleason_jax.networks.weights import NORM_ARRAYS, Weights, norm_as_affine
from gleason_jax.networks.xception.architecture import Architecture, Layer

NORM_EPSILON = 1e-3


def layer_shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    """The names and shapes of one layer's arrays, such as `norm.mean`: (128,)."""
    size = 1 if layer.separable else layer.kernel
    shapes: dict[str, tuple[int, ...]] = {"kernel": (size, size, layer.inputs, layer.outputs)}
    if layer.separable:
        shapes["depthwise"] = (layer.kernel, layer.kernel, layer.inputs)
    per_channel = [f"norm.{name}" for name in NORM_ARRAYS] if layer.normalized else ["bias"]
    return shapes | dict.fromkeys(per_channel, (layer.outputs,))


def weight_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Every array's name and shape, such as `entry1_2.depthwise`: (3, 3, 128)."""
    return {
        f"{layer.name}.{name}": shape for layer in architecture.layers for name, shape in layer_shapes(layer).items()
    }


def fold_batch_norm(architecture: Architecture, weights: Weights) -> dict[str, dict[str, np.ndarray]]:
    """For each layer, a float32 `kernel` and `bias` that include its batch norm, and its `depthwise`."""
    folded = {}
    for layer in architecture.layers:
        arrays: dict[str, np.ndarray] = {
            name: weights[f"{layer.name}.{name}"].astype(np.float32)
            for name in layer_shapes(layer)
            if not name.startswith("norm.")
        }
        if layer.normalized:
            gain, shift = norm_as_affine(weights, f"{layer.name}.norm", NORM_EPSILON)
            arrays |= {"kernel": arrays["kernel"] * gain, "bias": shift}
        folded[layer.name] = arrays
    return folded

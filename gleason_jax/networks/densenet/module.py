"""DenseNet with one sigmoid output, as a Flax NNX module."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.batch_norm import BatchNorm
from gleason_jax.networks.densenet.steps import PlainSteps
from gleason_jax.networks.densenet.structure import NORM_EPSILON, check_weights, dense_features, layer_names
from gleason_jax.networks.imagenet import (
    TORCH_NORM_NAMES,
    load_imagenet_weights,
    standardized,
    torch_convolve,
)
from gleason_jax.networks.network import NORM_MOMENTUM, Network
from gleason_jax.networks.weights import Weights


def imagenet_densenet(name: str) -> Weights:
    """Our weights from torchvision's or timm's. The head is new and starts at zero."""
    ours = {theirs: own for own, theirs in TORCH_NORM_NAMES.items()}
    weights = {}
    for key, array in load_imagenet_weights(name).items():
        section, *layer, last = key.split(".") if "." in key else ("", "")
        if section == "features" and array.ndim == 4:
            weights[f"{'_'.join(layer)}.kernel"] = array.transpose(2, 3, 1, 0).astype(np.float32)
        elif section == "features" and last in ours:
            weights[f"{'_'.join(layer)}.{ours[last]}"] = array.astype(np.float32)
    features = len(weights.get("norm5.bias", ()))
    weights |= {"head.kernel": np.zeros((features, 1), np.float32), "head.bias": np.zeros(1, np.float32)}
    try:
        check_weights(weights)
    except ValueError as error:
        raise UsageError(f"{name} is not a DenseNet with torchvision's names. {error}") from error
    return weights


class DenseNet(Network, PlainSteps):
    """Its logit is that of the first of two classes."""

    def __init__(self, weights: Weights, dtype: DTypeLike = jnp.float32) -> None:
        self.dtype = dtype
        self.layers: Any = nnx.Dict({name: _layer(weights, name, dtype) for name in sorted(layer_names(weights))})
        self.load_weights(weights)

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        head = self.layers["head"]
        return (
            jnp.dot(self.features(pixels).astype(jnp.float32), head.kernel[...], precision="highest") + head.bias[...]
        )

    def features(self, pixels: jax.Array) -> jax.Array:
        return dense_features(self, set(self.layers), standardized(pixels, self.dtype))

    def convolve(self, x: jax.Array, name: str, stride: int = 1, then_norm: str | None = None) -> jax.Array:
        x = torch_convolve(x, self.layers[name].kernel[...], stride)
        return self.norm_relu(x, then_norm) if then_norm else x

    def norm_relu(self, x: jax.Array, name: str) -> jax.Array:
        return nnx.relu(self.layers[name](x))


class _Arrays(nnx.Module):
    def __init__(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            setattr(self, name, nnx.Param(jnp.asarray(array)))


def _layer(weights: Weights, name: str, dtype: DTypeLike) -> nnx.Module:
    if f"{name}.kernel" in weights:
        return _Arrays(**{part: weights[key] for part in ("kernel", "bias") if (key := f"{name}.{part}") in weights})
    channels = len(weights[f"{name}.bias"])
    return BatchNorm(channels, momentum=NORM_MOMENTUM, epsilon=NORM_EPSILON, dtype=dtype, rngs=nnx.Rngs(0))

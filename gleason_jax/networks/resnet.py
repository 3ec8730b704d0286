"""ResNet-18 from ImageNet weights: a teacher for data sets too small to train on from scratch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.imagenet import (
    TORCH_NORM_NAMES,
    load_imagenet_weights,
    standardized,
    torch_convolve,
    torch_max_pool,
)
from gleason_jax.networks.network import NORM_MOMENTUM, Network, upsampled
from gleason_jax.networks.weights import Weights


class ResNet18(Network):
    """`torch_weights` has torchvision's names. The head is new and starts at zero."""

    def __init__(self, torch_weights: Weights, classes: int, dtype: DTypeLike = jnp.float32) -> None:
        convolution = functools.partial(_Convolution, torch_weights, dtype)
        self.dtype = dtype
        self.stem = convolution("conv1", "bn1", 2)
        self.blocks: nnx.List = nnx.List()
        for stage, index in np.ndindex(4, 2):
            name, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
            block = {
                "first": convolution(f"{name}.conv1", f"{name}.bn1", stride),
                "second": convolution(f"{name}.conv2", f"{name}.bn2", 1),
            }
            if stride == 2:
                block["shortcut"] = convolution(f"{name}.downsample.0", f"{name}.downsample.1", 2)
            self.blocks.append(nnx.Dict(block))
        features = len(torch_weights["layer4.1.bn2.bias"])
        self.head = nnx.Linear(features, classes, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        """What is not `tissue` is shown as glass."""
        if tissue is not None:
            pixels = jnp.where(upsampled(tissue, pixels), pixels, 255)
        x = torch_max_pool(nnx.relu(self.stem(standardized(pixels, self.dtype))))
        for block in self.blocks:
            y = block["second"](nnx.relu(block["first"](x)))
            x = nnx.relu(y + (block["shortcut"](x) if "shortcut" in block else x))
        return self.head(x)


class _Convolution(nnx.Module):
    def __init__(self, weights: Weights, dtype: DTypeLike, name: str, norm_name: str, stride: int) -> None:
        self.kernel = nnx.Param(jnp.asarray(weights[f"{name}.weight"].transpose(2, 3, 1, 0), jnp.float32))
        self.stride = stride
        self.norm = _torch_norm(weights, norm_name, dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(torch_convolve(x, self.kernel[...], self.stride))


def load_torch_weights(name: str) -> Weights:
    """A ResNet-18's ImageNet weights from a file or the Hugging Face Hub. Another network's raise `UsageError`."""
    weights = load_imagenet_weights(name)
    if "layer4.1.bn2.bias" not in weights or "layer1.2.conv1.weight" in weights:
        raise UsageError(f"{name} is not a ResNet-18 with torchvision's names.")
    return weights


def _torch_norm(weights: Weights, name: str, dtype: DTypeLike) -> nnx.BatchNorm:
    """A Flax batch norm with the values of the PyTorch one called `name`."""
    norm = nnx.BatchNorm(len(weights[f"{name}.bias"]), momentum=NORM_MOMENTUM, dtype=dtype, rngs=nnx.Rngs(0))
    for ours, theirs in TORCH_NORM_NAMES.items():
        getattr(norm, ours).set_value(jnp.asarray(weights[f"{name}.{theirs}"].astype("float32")))
    return norm

"""ResNet-18 from ImageNet weights: a teacher for data sets too small to train on from scratch."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jax.typing import DTypeLike
from safetensors import SafetensorError

from gleason_jax.errors import UsageError
from gleason_jax.networks.network import NORM_MOMENTUM, Network, upsampled
from gleason_jax.networks.weights import Weights

IMAGENET_RESNET18 = "timm/resnet18.a1_in1k"

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_TORCH_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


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
        x = ((pixels - jnp.array(_IMAGENET_MEAN)) / jnp.array(_IMAGENET_STD)).astype(self.dtype)
        x = nnx.max_pool(nnx.relu(self.stem(x)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for block in self.blocks:
            y = block["second"](nnx.relu(block["first"](x)))
            x = nnx.relu(y + (block["shortcut"](x) if "shortcut" in block else x))
        return self.head(x)


class _Convolution(nnx.Module):
    def __init__(self, weights: Weights, dtype: DTypeLike, name: str, norm_name: str, stride: int) -> None:
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        self.kernel = nnx.Param(jnp.asarray(kernel, jnp.float32))
        self.stride = stride
        self.norm = nnx.BatchNorm(kernel.shape[-1], momentum=NORM_MOMENTUM, dtype=dtype, rngs=nnx.Rngs(0))
        for ours, theirs in _TORCH_NORM_NAMES.items():
            getattr(self.norm, ours)[...] = jnp.asarray(weights[f"{norm_name}.{theirs}"], jnp.float32)

    def __call__(self, x: jax.Array) -> jax.Array:
        # PyTorch pads both sides alike, which with stride 2 is not SAME.
        pads = [(self.kernel.shape[0] // 2,) * 2] * 2
        kernel, layout = self.kernel[...].astype(x.dtype), ("NHWC", "HWIO", "NHWC")
        return self.norm(jax.lax.conv_general_dilated(x, kernel, (self.stride,) * 2, pads, dimension_numbers=layout))


def load_torch_weights(name: str) -> Weights:
    """From a safetensors file, or from the Hugging Face model of that name."""
    try:
        if not Path(name).is_file():
            import huggingface_hub

            name = huggingface_hub.hf_hub_download(name, "model.safetensors")
        weights = safetensors.numpy.load_file(name)
    except (OSError, ValueError, SafetensorError) as error:
        raise UsageError(f"The teacher's weights, {name}, cannot be loaded: {error}") from error
    if "layer4.1.bn2.bias" not in weights or "layer1.2.conv1.weight" in weights:
        raise UsageError(f"{name} is not a ResNet-18 with torchvision's names.")
    return weights

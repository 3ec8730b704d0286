"""Layers that start from PyTorch's ImageNet weights."""

from pathlib import Path

import jax
import jax.numpy as jnp
import safetensors.numpy
from flax import nnx
from jax.typing import DTypeLike
from safetensors import SafetensorError

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.network import NORM_MOMENTUM
from gleason_jax.networks.weights import Weights
from gleason_kernels import convolve

MEAN = (123.675, 116.28, 103.53)
STD = (58.395, 57.12, 57.375)
TORCH_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def load_imagenet_weights(name: str) -> Weights:
    """PyTorch's arrays from a safetensors file, or from the Hugging Face model of that name."""
    try:
        if not Path(name).is_file():
            import huggingface_hub

            name = huggingface_hub.hf_hub_download(name, "model.safetensors")
        return safetensors.numpy.load_file(name)
    except (OSError, ValueError, SafetensorError) as error:
        raise UsageError(f"The ImageNet weights, {name}, cannot be loaded: {error}") from error


def standardized(pixels: jax.Array, dtype: DTypeLike) -> jax.Array:
    """RGB in 0..255, less ImageNet's mean and over its spread."""
    return ((pixels - jnp.array(MEAN)) / jnp.array(STD)).astype(dtype)


def torch_convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """A convolution padded as PyTorch pads it: both sides alike, which with stride 2 is not SAME."""
    margin = (len(kernel) // 2,) * 2
    return convolve(jnp.pad(x, ((0, 0), margin, margin, (0, 0))), kernel.astype(x.dtype), stride)


def torch_max_pool(x: jax.Array) -> jax.Array:
    """PyTorch's 3 × 3 max pool with stride 2."""
    return nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def torch_norm(weights: Weights, name: str, dtype: DTypeLike) -> nnx.BatchNorm:
    """A Flax batch norm with the values of the PyTorch one called `name`."""
    norm = nnx.BatchNorm(len(weights[f"{name}.bias"]), momentum=NORM_MOMENTUM, dtype=dtype, rngs=nnx.Rngs(0))
    for ours, theirs in TORCH_NORM_NAMES.items():
        getattr(norm, ours).set_value(jnp.asarray(weights[f"{name}.{theirs}"].astype("float32")))
    return norm

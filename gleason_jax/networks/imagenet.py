"""Layers that start from PyTorch's ImageNet weights."""

from pathlib import Path

import jax
import jax.numpy as jnp
import safetensors.numpy
from jax.typing import DTypeLike
from safetensors import SafetensorError

from gleason_jax.common.errors import UsageError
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
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))

"""DenseNet for inference: batch norms are folded, and on a CPU the convolutions are fused kernels."""

import functools
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gleason_jax.common.vocabulary import Precision
from gleason_jax.inference.devices import (
    COMPILER_OPTIONS,
    bits_of,
    check_allocated_gpus,
    enable_compilation_cache,
    fastest_precision,
    uses_cpu_kernels,
)
from gleason_jax.inference.plan import lone_blocks
from gleason_jax.networks.densenet.steps import PlainSteps
from gleason_jax.networks.densenet.structure import NORM_EPSILON, dense_features, layer_names
from gleason_jax.networks.imagenet import standardized, torch_convolve
from gleason_jax.networks.weights import Weights, norm_as_affine


def fold_densenet(weights: Weights) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """A DenseNet's weights for inference, by layer.

    A convolution gets a kernel and a bias that include the batch norm after it. Any other batch norm gets a gain and
    a bias.
    """
    folder = _Folder(weights)
    dense_features(folder, layer_names(weights), None)
    return folder.folded | {"head": (weights["head.kernel"], weights["head.bias"])}


class FoldedDenseNet:
    """A DenseNet ready to run on the first device. `precision` defaults to the device's fastest."""

    def __init__(self, weights: Weights, precision: Precision | None = None) -> None:
        check_allocated_gpus()
        enable_compilation_cache()
        device, layers = jax.local_devices()[0], dict[str, Any](fold_densenet(weights))
        # 8 bits have been checked on Xceptions only.
        self.precision = "int16" if (chosen := precision or fastest_precision(device)) == "int8" else chosen
        if uses_cpu_kernels(device, self.precision):
            from gleason_kernels.cpu.fused import pack_layer

            for name, (kernel, bias) in layers.items():
                # The kernel takes channels in eights, which leaves out the stem.
                if kernel.ndim == 4 and kernel.shape[2] % 8 == kernel.shape[3] % 8 == 0:
                    layers[name] = pack_layer(kernel, bias, None, bits_of(self.precision))
        self._layers = jax.device_put(layers, device)
        self._shapes = tuple((name[:-7], array.shape) for name, array in weights.items() if name.endswith(".kernel"))

    def logit_maps(self, pixels: np.ndarray) -> np.ndarray:
        """The first class's logits `[n, s / 32, s / 32]` for square uint8 images `[n, s, s, 3]`."""
        dtype = "bfloat16" if self.precision == "bfloat16" else "float32"
        return np.asarray(_logit_maps(self._layers, pixels, self._shapes, dtype))


@functools.partial(jax.jit, static_argnums=(2, 3), compiler_options=COMPILER_OPTIONS)
def _logit_maps(layers: dict[str, Any], pixels: jax.Array, shapes: tuple, dtype: str) -> jax.Array:
    features = dense_features(_Folded(layers, dict(shapes)), layers, standardized(pixels, dtype))
    kernel, bias = layers["head"]
    return (features.astype(jnp.float32) * kernel[:, 0]).sum(-1) + bias


class _Folded(PlainSteps):
    def __init__(self, layers: dict[str, Any], shapes: dict[str, tuple[int, ...]]) -> None:
        self.layers, self.shapes = layers, shapes
        self._block = ""
        self._buffers: dict[str, jax.Array] = {}

    def convolve(self, x: jax.Array, name: str, stride: int = 1, then_norm: str | None = None) -> jax.Array:
        if not hasattr(layer := self.layers[name], "packed"):
            y = torch_convolve(x, layer[0], stride) + layer[1].astype(x.dtype)
            return jnp.maximum(y, 0) if then_norm else y
        from gleason_kernels.cpu.fused import Blocks, Window, fused_layer

        (size, *_, outputs), alone = self.shapes[name], lone_blocks(len(x))
        window, relu = Window(size, stride, size // 2), (False, bool(then_norm))
        return fused_layer(
            Blocks(x, x.shape[1]), jnp.asarray(alone), jnp.array(len(x)), window, (0, 0), layer, outputs, relu
        )

    def norm_relu(self, x: jax.Array, name: str) -> jax.Array:
        (gain, bias), self._block = self.layers[name], name.partition("_")[0]
        return jnp.maximum(x * gain + bias, 0).astype(x.dtype)

    def join(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """Each block writes into one array of its final width. Concatenating would copy all channels in every layer."""
        if self._block not in self._buffers:
            added = sum(
                shape[-1] for name, shape in self.shapes.items() if re.fullmatch(f"{self._block}_.*_conv2", name)
            )
            self._buffers[self._block] = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, added)))
        self._buffers[self._block] = jax.lax.dynamic_update_slice_in_dim(self._buffers[self._block], y, x.shape[-1], 3)
        return self._buffers[self._block][..., : x.shape[-1] + y.shape[-1]]


class _Folder:
    def __init__(self, weights: Weights) -> None:
        self.weights, self.folded = weights, dict[str, tuple[np.ndarray, np.ndarray]]()

    def convolve(self, x: None, name: str, stride: int = 1, then_norm: str | None = None) -> None:
        kernel = self.weights[f"{name}.kernel"].astype(np.float32)
        unchanged = np.ones(kernel.shape[-1], np.float32), np.zeros(kernel.shape[-1], np.float32)
        gain, bias = norm_as_affine(self.weights, then_norm, NORM_EPSILON) if then_norm else unchanged
        self.folded[name] = kernel * gain, bias

    def norm_relu(self, x: None, name: str) -> None:
        self.folded[name] = norm_as_affine(self.weights, name, NORM_EPSILON)

    def join(self, x: None, y: None) -> None: ...
    def max_pool(self, x: None) -> None: ...
    def mean_pool(self, x: None) -> None: ...

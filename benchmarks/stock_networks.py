"""The same Xception on Flax's stock layers, as a peer for the training benchmark."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from gleason_jax.networks.network import Network
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture, Layer
from gleason_jax.networks.xception.forward import INPUT_SCALE, POOL_PADDING, WHITE, LayerSteps, forward
from gleason_jax.networks.xception.weights import NORM_EPSILON


class StockXception(Network, LayerSteps[jax.Array]):
    """On `nnx.Conv` with feature groups, and `nnx.max_pool`."""

    def __init__(self, architecture: Architecture, weights: Weights, dtype: Any) -> None:
        self.architecture, self.dtype = architecture, dtype
        self.parts: nnx.Dict = nnx.Dict()
        rngs = nnx.Rngs(0)

        def convolution(kernel: np.ndarray, stride: int, groups: int) -> nnx.Conv:
            return nnx.Conv(
                kernel.shape[2] * groups,
                kernel.shape[3],
                kernel.shape[:2],
                stride,
                feature_group_count=groups,
                use_bias=False,
                dtype=dtype,
                kernel_init=lambda *_: jnp.asarray(kernel),
                rngs=rngs,
            )

        for layer in architecture.layers:
            self.parts[layer.name] = convolution(weights[f"{layer.name}.kernel"], layer.stride, 1)
            if layer.separable:
                self.parts[f"{layer.name}_depthwise"] = convolution(
                    weights[f"{layer.name}.depthwise"][:, :, None], 1, layer.inputs
                )
            if layer.normalized:
                self.parts[f"{layer.name}_norm"] = nnx.BatchNorm(
                    layer.outputs, epsilon=NORM_EPSILON, dtype=dtype, rngs=rngs
                )

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        return forward(self, self.architecture.modules, (WHITE - pixels.astype(self.dtype)) * INPUT_SCALE)

    def relu(self, x: jax.Array) -> jax.Array:
        return nnx.relu(x)

    def depthwise(self, x: jax.Array, layer: Layer) -> jax.Array:
        return self.parts[f"{layer.name}_depthwise"](x)

    def convolve(self, x: jax.Array, layer: Layer, size: int) -> jax.Array:
        x = self.parts[layer.name](x)
        return self.parts[f"{layer.name}_norm"](x) if layer.normalized else x

    def pool(self, x: jax.Array) -> jax.Array:
        return nnx.max_pool(jnp.pad(x, ((0, 0), POOL_PADDING, POOL_PADDING, (0, 0))), (3, 3), (2, 2))

    def add(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return x + y

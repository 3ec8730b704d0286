"""The Xception family as a Flax NNX module: what is trained, and what the engine must equal."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

import gleason_kernels
from gleason_jax.networks.batch_norm import BatchNorm
from gleason_jax.networks.network import NORM_MOMENTUM, Network, upsampled
from gleason_jax.networks.xception.architecture import STRIDE, Architecture, Layer
from gleason_jax.networks.xception.forward import INPUT_SCALE, POOL_PADDING, WHITE, LayerSteps, forward, padding
from gleason_jax.networks.xception.weights import NORM_EPSILON, layer_shapes


class Xception(Network):
    """One network of the family, with random weights until others are loaded."""

    def __init__(self, architecture: Architecture, seed: int = 0, dtype: DTypeLike = jnp.float32) -> None:
        self.architecture = architecture
        self.dtype = dtype
        generator = np.random.default_rng(seed)
        self.layers = nnx.Dict({layer.name: LayerParameters(layer, generator, dtype) for layer in architecture.layers})

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        """Logits `[n, h / 32, w / 32, classes]`. Outside `tissue`, activations are held at zero in every layer."""
        operations = WholeImageOperations(self.layers, tissue)
        return forward(operations, self.architecture.modules, operations.input(pixels, self.dtype))


def random_kernel(shape: tuple[int, ...], generator: np.random.Generator, dtype: DTypeLike) -> nnx.Param:
    """A new kernel with LeCun's normal distribution."""
    # Drawn with NumPy because JAX would compile a generator for every shape.
    return nnx.Param(jnp.asarray(generator.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype(dtype)))


class LayerParameters(nnx.Module):
    """One layer's kernels, with its batch norm or its bias."""

    def __init__(self, layer: Layer, generator: np.random.Generator, dtype: DTypeLike) -> None:
        shapes = layer_shapes(layer)
        stored = jnp.promote_types(dtype, jnp.float32)
        self.kernel = random_kernel(shapes["kernel"], generator, stored)
        if layer.separable:
            self.depthwise = random_kernel(shapes["depthwise"], generator, stored)
        if layer.normalized:
            self.norm = BatchNorm(
                layer.outputs,
                momentum=NORM_MOMENTUM,
                epsilon=NORM_EPSILON,
                dtype=dtype,
                param_dtype=stored,
                rngs=nnx.Rngs(0),
            )
        else:
            self.bias = nnx.Param(jnp.zeros(layer.outputs, stored))


class WholeImageOperations(LayerSteps[jax.Array]):
    """The operations on zero-padded images, which keep everything outside `tissue` at zero."""

    def __init__(self, layers: Mapping[str, LayerParameters] | nnx.Dict, tissue: jax.Array | None) -> None:
        self.layers = layers
        self.tissue = tissue

    def input(self, pixels: jax.Array, dtype: DTypeLike) -> jax.Array:
        if pixels.shape[1] % STRIDE or pixels.shape[2] % STRIDE:
            raise ValueError(f"Height and width must be multiples of {STRIDE}, not {pixels.shape[1:3]}.")
        return self.masked((WHITE - pixels.astype(dtype)) * INPUT_SCALE)

    def mask_for(self, x: jax.Array) -> jax.Array | None:
        return None if self.tissue is None else upsampled(self.tissue, x)

    def masked(self, x: jax.Array) -> jax.Array:
        mask = self.mask_for(x)
        return x if mask is None else jnp.where(mask, x, 0)

    def relu(self, x: jax.Array) -> jax.Array:
        return jax.nn.relu(x)

    def depthwise(self, x: jax.Array, layer: Layer) -> jax.Array:
        return gleason_kernels.padded_depthwise(x, self.layers[layer.name].depthwise[...])

    def convolve(self, x: jax.Array, layer: Layer, size: int) -> jax.Array:
        parameters = self.layers[layer.name]
        x = _padded(x, padding(size, layer.stride))
        x = gleason_kernels.convolve(x, parameters.kernel[...].astype(x.dtype), layer.stride)
        x = parameters.norm(x, mask=self.mask_for(x)) if layer.normalized else x + parameters.bias[...]
        return self.masked(x)

    def pool(self, x: jax.Array) -> jax.Array:
        return self.masked(gleason_kernels.max_pool(_padded(x, POOL_PADDING)))

    def add(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return x + y


def _padded(x: jax.Array, pads: tuple[int, int]) -> jax.Array:
    return jnp.pad(x, ((0, 0), pads, pads, (0, 0)))

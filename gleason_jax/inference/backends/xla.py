"""The network in plain XLA operations, for any device.

The network is cut into stages. A stage frames each block with as much of its neighbors as it can
see, then runs unpadded operations, which use the frame up. Blocks go through a stage in groups, so
a stage's inner activations never exist for all blocks at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

import gleason_kernels
from gleason_jax.inference.backends import Maps
from gleason_jax.inference.backends.stages import ENTRY_STAGES, TEXTURE_STAGE, in_groups
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture, Layer, Module
from gleason_jax.networks.xception.forward import (
    INPUT_SCALE,
    WHITE,
    LayerSteps,
    Operations,
    Reach,
    ReachOperations,
    forward,
    padding,
)
from gleason_jax.networks.xception.weights import fold_batch_norm

FoldedWeights = Mapping[str, Mapping[str, jax.Array]]
Stage = Callable[[Operations, object], object]


def network_input(pixels: jax.Array, dtype: DTypeLike) -> jax.Array:
    return (WHITE - pixels.astype(dtype)) * INPUT_SCALE


@dataclass(frozen=True)
class XlaBackend:
    architecture: Architecture
    dtype: str
    platform: str
    # Activation pixels that go through a stage together; `None` for all blocks at once.
    group_px: int | None

    def prepare(self, weights: Weights) -> Mapping[str, Weights]:
        folded = fold_batch_norm(self.architecture, weights)
        for layer in self.architecture.layers:
            # A product's result has its bias's type. A CPU is fast only with a float32 result; a GPU adds a
            # narrow bias within the product, and writes half the bytes.
            narrowed = ("kernel", "bias") if layer.normalized and self.platform != "cpu" else ("kernel",)
            for name in narrowed:
                folded[layer.name][name] = folded[layer.name][name].astype(jnp.dtype(self.dtype))
        return folded

    def run(self, weights: FoldedWeights, pixels: jax.Array, neighbors: jax.Array, count: jax.Array) -> Maps:
        operations = StagedOperations(weights, neighbors, count, self.group_px)
        modules, x, staged = self.architecture.modules, pixels, []
        for part in ENTRY_STAGES:
            staged.append(x := operations.as_one_stage(x, modules[part]))
        return Maps(forward(operations, modules[ENTRY_STAGES[-1].stop :], x), staged[TEXTURE_STAGE])


@dataclass(frozen=True)
class StagedOperations:
    weights: FoldedWeights
    neighbors: jax.Array
    count: jax.Array
    group_px: int | None

    def layer(self, x: jax.Array, layer: Layer) -> jax.Array:
        return self.stage(x, lambda operations, value: operations.layer(value, layer))

    def pool(self, x: jax.Array) -> jax.Array:
        return self.stage(x, lambda operations, value: operations.pool(value))

    def add(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return x + y

    def as_one_stage(self, x: jax.Array, modules: tuple[Module, ...]) -> jax.Array:
        return self.stage(x, lambda operations, value: forward(operations, modules, value))

    def stage(self, x: jax.Array, stage: Stage) -> jax.Array:
        reach = stage(ReachOperations(), Reach())
        assert isinstance(reach, Reach)
        blocks, size = x.shape[:2]

        @jax.jit
        def run(x: jax.Array, neighbors: jax.Array) -> jax.Array:
            is_in_place = len(neighbors) == blocks and not reach.before + reach.after
            values = x if is_in_place else gleason_kernels.with_border(x, neighbors, reach.before, reach.after)
            is_image = values.dtype == jnp.uint8
            if is_image:
                values = network_input(values, self.weights["stem_1"]["kernel"].dtype)
            result = stage(_FramedOperations(self.weights, neighbors), _Framed(values, reach.before, size, is_image))
            assert isinstance(result, _Framed)
            return result.trimmed(0, 0).values

        if self.group_px is None:
            return run(x, self.neighbors)

        def allocate(output: jax.ShapeDtypeStruct) -> jax.Array:
            # Filled from `x`: a constant fill would be hoisted, and all stages' outputs held at once.
            return jnp.full(output.shape, x[0, 0, 0, 0], output.dtype)

        return in_groups(lambda table, _: run(x, table), x, self.neighbors, self.count, self.group_px, allocate)


@dataclass(frozen=True)
class _Framed:
    """Blocks of `size` px that start `before` px into `values`."""

    values: jax.Array
    before: int
    size: int
    # Whether the frame may be nonzero where a neighbor is absent.
    leaky: bool

    @property
    def after(self) -> int:
        return self.values.shape[1] - self.before - self.size

    def trimmed(self, before: int, after: int) -> "_Framed":
        kept = slice(self.before - before, self.before + self.size + after)
        return replace(self, values=self.values[:, kept, kept], before=before)


class _FramedOperations(LayerSteps[_Framed]):
    def __init__(self, weights: FoldedWeights, neighbors: jax.Array) -> None:
        self.weights = weights
        self.neighbors = neighbors

    def relu(self, x: _Framed) -> _Framed:
        return replace(x, values=jnp.maximum(x.values, 0))

    def depthwise(self, x: _Framed, layer: Layer) -> _Framed:
        kernel = self.weights[layer.name]["depthwise"]
        return self._slide(x, layer.kernel, 1, lambda values: gleason_kernels.depthwise(values, kernel))

    def convolve(self, x: _Framed, layer: Layer, size: int) -> _Framed:
        kernel, bias = self.weights[layer.name]["kernel"], self.weights[layer.name]["bias"]

        def apply(values: jax.Array) -> jax.Array:
            y = gleason_kernels.convolve(values, kernel, layer.stride, bias.dtype) + bias
            return y.astype(kernel.dtype) if layer.normalized else y

        return self._slide(x, size, layer.stride, apply)

    def pool(self, x: _Framed) -> _Framed:
        return self._slide(x, 3, 2, gleason_kernels.max_pool)

    def add(self, x: _Framed, y: _Framed) -> _Framed:
        shared = min(x.before, y.before), min(x.after, y.after)
        x, y = x.trimmed(*shared), y.trimmed(*shared)
        return replace(x, values=x.values + y.values, leaky=True)

    def _slide(self, x: _Framed, kernel: int, stride: int, apply: Callable[[jax.Array], jax.Array]) -> _Framed:
        # A strided window must start on the block's own first pixel.
        x = x.trimmed(x.before - x.before % stride, x.after)
        values = x.values
        if x.leaky and kernel > 1:
            values = jnp.where(gleason_kernels.presence(self.neighbors, x.size, x.before, x.after), values, 0)
        if kernel > 1:
            # Fused into the window's taps, the gather loses its vector code on a CPU. On a GPU, fusing saves a pass.
            values = lax.platform_dependent(values, cpu=lax.optimization_barrier, default=lambda same: same)
        before = (x.before - padding(kernel, stride)[0]) // stride
        return _Framed(apply(values), before, x.size // stride, leaky=True)

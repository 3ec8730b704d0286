"""The network on square blocks with a neighbor table, so that cost follows tissue area.

The network is cut into stages. A stage frames each block with as much of its neighbors as it can
see, then runs unpadded operations, which use the frame up. Blocks go through a stage in groups, so
a stage's inner activations never exist for all blocks at once.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax

import gleason_kernels
from gleason_jax.networks.architecture import STRIDE, Architecture, Layer, Module
from gleason_jax.networks.forward import (
    INPUT_SCALE,
    WHITE,
    LayerSteps,
    Operations,
    Reach,
    ReachOperations,
    forward,
    padding,
)
from gleason_kernels.gpu.choice import Case

FoldedWeights = Mapping[str, Mapping[str, jax.Array]]
Stage = Callable[[Operations, object], object]

# The stem and the entry modules have the largest activations and the thinnest frames, so
# recomputing their frames costs less than storing every layer. Later layers are a stage each.
ENTRY_STAGES = (slice(0, 2), slice(2, 3), slice(3, 4))


def neighbor_radius(architecture: Architecture, block_px: int) -> int:
    """How many blocks out the widest frame goes: 2 for a 7 × 7 kernel on 2 × 2 blocks."""
    return -(-(max(architecture.kernels) // 2) // (block_px // STRIDE))


def kernel_cases(architecture: Architecture, block_px: int, dtype: str) -> set[Case]:
    """The depthwise convolutions after the entry stages, which take their borders from their neighbors."""
    cases = set()

    class Lister(ReachOperations):
        def layer(self, x: Reach, layer: Layer) -> Reach:
            if layer.separable:
                cases.add(_case(layer, block_px // x.stride, dtype))
            return super().layer(x, layer)

    entry, later = architecture.modules[: ENTRY_STAGES[-1].stop], architecture.modules[ENTRY_STAGES[-1].stop :]
    forward(Lister(), later, forward(ReachOperations(), entry, Reach()))
    return cases


def _case(layer: Layer, side_px: int, dtype: str) -> Case:
    return Case(side_px, layer.inputs, layer.kernel, dtype, layer.relu_before)


@functools.partial(jax.jit, static_argnames=("architecture", "group_px", "kernels"))
def block_logits(
    weights: FoldedWeights,
    pixels: jax.Array,
    neighbors: jax.Array,
    count: jax.Array,
    *,
    architecture: Architecture,
    group_px: int | None,
    kernels: frozenset[Case] = frozenset(),
) -> jax.Array:
    """Logits `[blocks, s / 32, s / 32, classes]` for uint8 `pixels` `[blocks, s, s, 3]`.

    Only the first `count` blocks are real, and the result for the others is arbitrary. A group holds
    about `group_px` activation pixels and groups past `count` are skipped; with `None`, all blocks
    go at once. The depthwise convolutions among `kernels` run as Pallas kernels.
    """
    operations = _StagedOperations(weights, neighbors, count, group_px, kernels)
    x = pixels
    for part in ENTRY_STAGES:
        x = operations.stage(x, functools.partial(_run_modules, architecture.modules[part]))
    return forward(operations, architecture.modules[ENTRY_STAGES[-1].stop :], x)


def _run_modules(modules: tuple[Module, ...], operations: Operations, x: object) -> object:
    return forward(operations, modules, x)


@dataclass(frozen=True)
class _StagedOperations:
    weights: FoldedWeights
    neighbors: jax.Array
    count: jax.Array
    group_px: int | None
    kernels: frozenset[Case]

    def layer(self, x: jax.Array, layer: Layer) -> jax.Array:
        if layer.separable and _case(layer, x.shape[1], str(x.dtype)) in self.kernels:
            from gleason_kernels.gpu.depthwise import bordered_depthwise

            x = bordered_depthwise(x, self.neighbors, self.weights[layer.name]["depthwise"], layer.relu_before)
            layer = replace(layer, kernel=1, separable=False, relu_before=False)
        return self.stage(x, lambda operations, value: operations.layer(value, layer))

    def pool(self, x: jax.Array) -> jax.Array:
        return self.stage(x, lambda operations, value: operations.pool(value))

    def add(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return x + y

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
                values = (WHITE - values.astype(self.weights["stem_1"]["kernel"].dtype)) * INPUT_SCALE
            result = stage(_FramedOperations(self.weights, neighbors), _Framed(values, reach.before, size, is_image))
            assert isinstance(result, _Framed)
            return result.trimmed(0, 0).values

        if self.group_px is None:
            return run(x, self.neighbors)
        group = max(d for d in range(1, blocks + 1) if blocks % d == 0 and (d == 1 or d * size**2 <= self.group_px))

        def run_group(index: jax.Array, output: jax.Array) -> jax.Array:
            neighbors = lax.dynamic_slice_in_dim(self.neighbors, index * group, group)
            return lax.dynamic_update_slice_in_dim(output, run(x, neighbors), index * group, 0)

        one = jax.eval_shape(run, x, self.neighbors[:group])
        # Filled from `x`: a constant fill would be hoisted, and all stages' outputs held at once.
        output = jnp.full((blocks, *one.shape[1:]), x[0, 0, 0, 0], one.dtype)
        return lax.fori_loop(0, -(-self.count // group), run_group, output)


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

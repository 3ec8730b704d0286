"""The network on a CPU, where each layer is one call of a fused kernel.

Values are lazy. That lets a sum be folded into the layer before it, and lets each layer of an entry stage
ask the one before it for just the frame that it needs.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax

from gleason_jax.inference.backends import Maps
from gleason_jax.inference.backends.stages import ENTRY_STAGES, TEXTURE_STAGE, in_groups
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture, Layer, Module
from gleason_jax.networks.xception.forward import INPUT_SCALE, POOL_PADDING, forward, padding
from gleason_jax.networks.xception.weights import fold_batch_norm
from gleason_kernels.cpu.fused import Blocks, PackedLayer, Window, fused_layer, in_lanes, pack_layer, unwritten

Margins = tuple[int, int]
Addend = Callable[[], jax.Array] | None
PackedWeights = Mapping[str, PackedLayer]


@dataclass(frozen=True)
class CpuBackend:
    architecture: Architecture
    # Of the matrix products' operands: 8, 16 or 32.
    bits: int
    group_px: int

    def prepare(self, weights: Weights) -> PackedWeights:
        architecture = self.architecture
        # These hold four fifths of the arithmetic. Earlier layers in 8 bits would lose more than bfloat16 does.
        late = {layer for module in architecture.modules[ENTRY_STAGES[-1].start :] for layer in module.layers}
        folded, packed = fold_batch_norm(architecture, weights), {}
        for number, layer in enumerate(architecture.layers):
            arrays, bits = folded[layer.name], self.bits if layer in late and layer.separable else max(self.bits, 16)
            takes_image = number == 0
            kernel = arrays["kernel"] * INPUT_SCALE if takes_image else arrays["kernel"]
            packed[layer.name] = pack_layer(kernel, arrays["bias"], arrays.get("depthwise"), bits, takes_image)
        return packed

    def run(self, weights: PackedWeights, pixels: jax.Array, neighbors: jax.Array, count: jax.Array) -> Maps:
        modules, x, staged = self.architecture.modules, pixels, []
        for part in ENTRY_STAGES:
            stage = functools.partial(_run_framed, weights, modules[part], x)
            x = in_groups(stage, x, neighbors, count, self.group_px, lambda output, x=x: unwritten(output.shape, x))  # type: ignore[misc]
            staged.append(x)
        operations = _FusedOperations(weights, neighbors, count, is_framed=False)
        logits = forward(operations, modules[ENTRY_STAGES[-1].stop :], _stored(x))
        return Maps(
            logits.blocks((0, 0)).values[..., : modules[-1].layers[-1].outputs],
            staged[TEXTURE_STAGE][..., : self.architecture.texture_channels],
        )


def _run_framed(
    weights: PackedWeights, modules: tuple[Module, ...], x: jax.Array, neighbors: jax.Array, count: jax.Array
) -> jax.Array:
    operations = _FusedOperations(weights, neighbors, count, is_framed=True)
    return forward(operations, modules, _stored(x)).blocks((0, 0)).values


@dataclass
class _Lazy:
    size: int
    # Takes the margins that are wanted, and something to add or `None`.
    compute: Callable[[Margins, Addend], Blocks]
    made: Blocks | None = None

    def blocks(self, margins: Margins) -> Blocks:
        """A module's layers ask before its shortcut does, and for the wider frame."""
        self.made = self.made or self.compute(margins, None)
        return self.made


def _stored(values: jax.Array) -> _Lazy:
    return _Lazy(values.shape[1], lambda *_: Blocks(values, values.shape[1]))


@dataclass(frozen=True)
class _FusedOperations:
    weights: PackedWeights
    neighbors: jax.Array
    count: jax.Array
    # Whether only some blocks are computed, so that each must carry its own surroundings.
    is_framed: bool

    def layer(self, x: _Lazy, layer: Layer) -> _Lazy:
        relu, pads = (layer.relu_before, layer.relu_after), padding(layer.kernel, layer.stride)
        return self._slide(
            x, Window(layer.kernel, layer.stride, pads[0]), self.weights[layer.name], in_lanes(layer.outputs), relu
        )

    def pool(self, x: _Lazy) -> _Lazy:
        return self._slide(x, Window(3, 2, POOL_PADDING[0]), None, None, (False, False))

    def add(self, x: _Lazy, y: _Lazy) -> _Lazy:
        return _Lazy(x.size, lambda margins, _: x.compute(margins, lambda: y.blocks(margins).values))

    def _slide(
        self, x: _Lazy, window: Window, layer: PackedLayer | None, outputs: int | None, relu: tuple[bool, bool]
    ) -> _Lazy:
        size = x.size // window.stride

        def compute(margins: Margins, addend: Addend) -> Blocks:
            before, after = margins if self.is_framed else (0, 0)
            pads = padding(window.size, window.stride)
            source = x.blocks((before * window.stride + pads[0], after * window.stride + pads[1]))
            values = fused_layer(
                source,
                self.neighbors,
                self.count,
                window,
                (before, after),
                layer,
                outputs,
                relu,
                addend() if addend else None,
            )
            return Blocks(values, size, before if self.is_framed else None)

        return _Lazy(size, compute)

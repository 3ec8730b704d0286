"""Xception's two first convolutions in one pass, from an image's three channels to tiles.

A warpgroup makes one tile at a time. It gathers the windows of the first convolution straight into the registers
of a matrix product, and passes the 10 × 10 hidden pixels to the second through shared memory.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu

from gleason_kernels.gpu import threads
from gleason_kernels.gpu.products import (
    COMPILER_PARAMS,
    READ_ONLY,
    TILE_PIXELS,
    finished,
    multiprocessors,
    rows_of,
    swizzled,
)
from gleason_kernels.tiles import LANES, TILE

HIDDEN = 32
# Pixels before and after each block. The last is only there to round a window's width up to four.
FRAME = (2, 4)
_HIDDEN_SIDE = TILE + 2
_WORKERS = 4


def stem(
    framed: jax.Array,
    count: jax.Array,
    first: tuple[jax.Array, jax.Array],
    second: tuple[jax.Array, jax.Array],
) -> jax.Array:
    """Tiles `[n × (s / 16)², 8, 8, 64]` for the first `count` of `n` blocks of `s` px, each with its `FRAME`.

    `framed` has a fourth channel, which is 1 where a neighbor is absent. `first` is the kernel `[3, 3, 3, 32]`
    and the bias of a convolution with stride 2, and `second` those of one with `[3, 3, 32, 64]`. A ReLU follows each.
    """
    (blocks, framed_side, _, _), dtype, programs = framed.shape, framed.dtype, multiprocessors()
    across = (framed_side - sum(FRAME)) // (2 * TILE)
    operand = plgpu.ShapeDtypeStruct((2 * TILE_PIXELS, 64), dtype, layout=plgpu.Layout.WGMMA)

    @plgpu.inline_mgpu(arg_types=(READ_ONLY, plgpu.Layout.WG_SPLAT(())), return_type=operand)
    def image_windows(_: object, image: Any, corner: Any) -> Any:
        """A row for each hidden pixel. Each of a row's four threads loads one column of its window."""
        warp, lane = threads.warp_and_lane()
        pairs = np.empty((2, 8, 2), object)
        for part, half in itertools.product(range(2), repeat=2):
            pixel = (warp * 16 + lane // 4 + (64 * part + 8 * half)).at_most(_HIDDEN_SIDE**2 - 1)
            start = (pixel // _HIDDEN_SIDE * framed_side + pixel % _HIDDEN_SIDE) * 2 + lane % 4
            column = threads.Memory(image, 4, start + threads.Index(corner.registers.item()))
            loaded = [pair for row in range(3) for pair in threads.pairs_of(column[row * framed_side])]
            for place, pair in enumerate([*loaded, *[threads.zeros_like(loaded[0])] * 2]):
                pairs[part, place, half] = pair
        return threads.as_operand(pairs)

    @plgpu.inline_mgpu(
        arg_types=(plgpu.Layout.WGMMA, plgpu.RefType()),
        return_type=plgpu.ShapeDtypeStruct((TILE_PIXELS, 9 * HIDDEN), dtype, layout=plgpu.Layout.WGMMA),
    )
    def hidden_windows(_: object, hidden: Any, scratch: Any) -> Any:
        """A row for each pixel of the tile. A thread reads back the same eight channels that it writes."""
        warp, lane = threads.warp_and_lane()
        own, written = hidden.registers.reshape(2, 4, 2), threads.Memory(scratch, 8, warp * 64 + lane)
        for part, half in itertools.product(range(2), repeat=2):
            written[(64 * part + 8 * half) * 4] = threads.joined(own[part, :, half])
        mgpu.warpgroup_barrier()
        read, pairs = threads.Memory(scratch, 8, warp * (8 * _HIDDEN_SIDE) + lane), np.empty((1, 36, 2), object)
        for row, column, half in itertools.product(range(3), range(3), range(2)):
            for place, pair in enumerate(threads.pairs_of(read[((row + half) * _HIDDEN_SIDE + column) * 4])):
                pairs[0, (3 * row + column) * 4 + place, half] = pair
        return threads.as_operand(pairs)

    def run(image_ref: Any, count_ref: Any, weight_refs: Any, result_ref: Any, *scratch: Any) -> None:
        weights, hidden, buffers, has_weights = scratch
        group = lax.axis_index("group")

        @pl.when(group == 0)
        def _() -> None:
            for source, target in zip(weight_refs, weights, strict=True):
                plgpu.copy_gmem_to_smem(source, target, has_weights)

        plgpu.barrier_wait(has_weights)

        def layer(windows: jax.Array, kernel: Any, bias: Any) -> jax.Array:
            def multiply(sums: Any) -> jax.Array:
                plgpu.wgmma(sums, windows, kernel)
                return sums[...]

            return finished(pl.run_scoped(multiply, plgpu.ACC((len(windows), len(bias)))), bias, True, dtype)

        @pl.loop(lax.axis_index("program") * _WORKERS + group, count_ref[0] * across**2, step=programs * _WORKERS)
        def _(tile: jax.Array) -> None:
            row, column = lax.rem(lax.div(tile, across), across), lax.rem(tile, across)
            windows = image_windows(image_ref.at[lax.div(tile, across**2)], (row * framed_side + column) * 2 * TILE)
            values = layer(hidden_windows(layer(windows, *weights[:2]), hidden.at[group]), *weights[2:])
            plgpu.wait_smem_to_gmem(0, wait_read_only=True)
            buffers[group] = values
            plgpu.commit_smem()
            plgpu.copy_smem_to_gmem(buffers.at[group], result_ref.at[rows_of(tile)])

        plgpu.wait_smem_to_gmem(0)

    biases = [bias.astype(jnp.float32) for _, bias in (first, second)]
    weights = _window_rows(first[0]), biases[0], second[0].reshape(-1, LANES), biases[1]
    result = plgpu.kernel(
        run,
        out_type=jax.ShapeDtypeStruct((blocks * across**2 * TILE_PIXELS, LANES), dtype),
        scratch_types=(
            tuple(plgpu.SMEM(w.shape, w.dtype, transforms=swizzled(HIDDEN) if w.ndim > 1 else ()) for w in weights),
            plgpu.SMEM((_WORKERS, 2 * TILE_PIXELS, HIDDEN), dtype),
            plgpu.SMEM((_WORKERS, TILE_PIXELS, LANES), dtype, transforms=swizzled()),
            plgpu.Barrier(num_arrivals=len(weights)),
        ),
        grid=(programs,),
        grid_names=("program",),
        num_threads=_WORKERS,
        thread_name="group",
        compiler_params=COMPILER_PARAMS,
    )(framed, count.reshape(1), weights)
    return result.reshape(-1, TILE, TILE, LANES)


def _window_rows(kernel: jax.Array) -> jax.Array:
    """`[3, 3, 3, 32]` as `[64, 32]`, in the order in which the threads gather a window."""
    # A hidden pixel of an absent block is pushed far below zero, so that the ReLU clears it.
    padded = jnp.pad(kernel, ((0, 1), (0, 1), (0, 1), (0, 0))).at[0, 0, 3].set(-(2.0**15))
    return padded.reshape(4, 4, 2, 2, HIDDEN).swapaxes(1, 2).reshape(64, HIDDEN)

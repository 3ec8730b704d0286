"""Training's depthwise convolution on whole images, and both its gradients in one pass. They need a Hopper GPU.

A program takes 64 channels and goes through tiles. The copy engine brings each with its frame, and with zeros where
that lies outside the image, so no padded array is ever written.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu

from gleason_kernels.gpu import threads
from gleason_kernels.gpu.products import COMPILER_PARAMS, multiprocessors
from gleason_kernels.gpu.windows import DepthwiseSums, own_pair, tap_windows
from gleason_kernels.tiles import LANES, TILE

_SLOTS = 2
_WARPS = 4


@jax.jit
def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`[n, h, w, c]` in 16 bits with `[k, k, c]`, zero-padded to keep the shape."""
    return _sweep(x, kernel, None)[0]


@jax.jit
def gradients(x: jax.Array, kernel: jax.Array, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Those of `convolve` for `x`, and for `kernel` in float32."""
    by_x, by_flipped = _sweep(cotangent, kernel[::-1, ::-1], x)
    return by_x, by_flipped[::-1, ::-1]


def _sweep(images: jax.Array, kernel: jax.Array, partner: jax.Array | None) -> tuple[jax.Array, Any]:
    """The convolution. With a `partner`, also for each tap the sum of `partner` times the pixels that the tap meets."""
    (count, height, width, channels), size, dtype = images.shape, len(kernel), images.dtype
    down, across, parts = pl.cdiv(height, TILE), pl.cdiv(width, TILE), pl.cdiv(channels, LANES)
    tiles, radius, partners = count * down * across, size // 2, () if partner is None else (partner,)
    # As many programs as a multiprocessor's registers and shared memory hold at once.
    programs = min(tiles, max(1, multiprocessors() * (2 if size > 3 else 4) // parts))
    totals_shape = (size**2 * _WARPS * LANES,)
    layout = plgpu.Layout.WG_STRIDED(totals_shape, vec_size=2)

    @plgpu.inline_mgpu(
        arg_types=(layout, *[plgpu.RefType()] * (3 + len(partners))),
        return_type=plgpu.ShapeDtypeStruct(totals_shape, np.dtype(np.float32), layout=layout),
    )
    def convolve_tile(_: object, totals: Any, taps: Any, result: Any, framed: Any, *others: Any) -> Any:
        sums, by_tap = DepthwiseSums(taps), np.array(totals.registers)
        for y, tap, pixels in tap_windows([framed], taps, size, relu=False):
            sums.add(y, tap, pixels)
            for other in others:
                for x, pixel in enumerate(pixels):
                    factor = threads.converted(own_pair(other, y, x, is_swizzled=False)[0], taps)
                    by_tap[tap] = threads.multiply_add(pixel, factor, by_tap[tap])
        sums.write(result, is_swizzled=False)
        return mgpu.FragmentedArray(_registers=by_tap, _layout=totals.layout, _is_signed=None)

    def run(source_refs: Any, taps_ref: Any, result_ref: Any, totals_ref: Any, *scratch: Any) -> None:
        sources, taps, buffer, has_taps, has_tile = scratch
        program, part = lax.axis_index("program"), lax.axis_index("part")
        own = pl.ds(part * LANES, LANES)

        def place(turn: jax.Array, margin: int) -> tuple:
            tile = turn * programs + program
            corner = lax.rem(lax.div(tile, across), down), lax.rem(tile, across)
            return lax.div(tile, down * across), *(pl.ds(n * TILE - margin, TILE + 2 * margin) for n in corner), own

        def fetch(turn: jax.Array) -> None:
            slot = lax.rem(turn, _SLOTS)
            for ref, target, margin in zip(source_refs, sources, (radius, 0), strict=False):
                plgpu.copy_gmem_to_smem(ref.at[place(turn, margin)], target.at[slot], has_tile.at[slot])

        def take_turn(turn: jax.Array, totals: jax.Array) -> jax.Array:
            slot = lax.rem(turn, _SLOTS)
            plgpu.barrier_wait(has_tile.at[slot])
            plgpu.wait_smem_to_gmem(0, wait_read_only=True)
            totals = convolve_tile(totals, taps, buffer, *(source.at[slot] for source in sources))
            plgpu.commit_smem()
            plgpu.copy_smem_to_gmem(buffer, result_ref.at[place(turn, 0)])
            pl.when(turn + _SLOTS < turns)(functools.partial(fetch, turn + _SLOTS))
            return totals

        turns = pl.cdiv(tiles - program, programs)
        plgpu.copy_gmem_to_smem(taps_ref.at[:, own], taps, has_taps)
        pl.loop(0, jnp.minimum(_SLOTS, turns))(fetch)
        plgpu.barrier_wait(has_taps)
        totals = lax.fori_loop(0, turns, take_turn, plgpu.layout_cast(jnp.zeros(totals_shape), layout))
        if partners:
            totals_ref[program, part] = totals
        plgpu.wait_smem_to_gmem(0)

    sides = (TILE + 2 * radius, TILE)[: 1 + len(partners)]
    result, totals = plgpu.kernel(
        run,
        out_type=(jax.typeof(images), jax.ShapeDtypeStruct((programs, parts, *totals_shape), jnp.float32)),
        scratch_types=(
            tuple(plgpu.SMEM((_SLOTS, side, side, LANES), dtype) for side in sides),
            plgpu.SMEM((size**2, LANES), jnp.float32),
            plgpu.SMEM((TILE, TILE, LANES), dtype),
            plgpu.Barrier(),
            plgpu.Barrier(num_arrivals=len(sides), num_barriers=_SLOTS),
        ),
        grid=(programs, parts),
        grid_names=("program", "part"),
        compiler_params=COMPILER_PARAMS,
    )((images, *partners), kernel.reshape(size**2, channels).astype(jnp.float32))
    by_tap = totals.reshape(programs, parts, size**2, _WARPS, LANES).sum((0, 3)).swapaxes(0, 1)
    return result, by_tap.reshape(size, size, -1)[..., :channels] if partners else None

"""The end of a pooling module: the 3 × 3 maximum with stride 2, plus the shortcut's strided product.

The layer before it never writes its whole result. It reduces each tile to 5 × 5 maxima: on each axis, the first pixel
alone and then the four windows as far as they lie in the tile. The last window is completed here, by the first
pixel of the next tile.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from gleason_kernels.gpu import threads
from gleason_kernels.gpu.products import COMPILER_PARAMS, READ_ONLY, TILE_PIXELS, finished, multiprocessors, swizzled
from gleason_kernels.gpu.windows import pair_at
from gleason_kernels.halo import ABSENT
from gleason_kernels.tiles import LANES, TILE, as_blocks, as_tiles

MAXIMA = TILE // 2 + 1
_WORKERS = 4
# As many of the shortcut's inputs as fit a thread's registers.
_INPUTS_AT_ONCE = 128


def write_maxima(tile: Any, result: Any, outputs: int) -> None:
    """Reduces 64 channels of a tile in shared memory, into those channels of a reference `[5, 5, outputs]`."""

    @plgpu.inline_mgpu(arg_types=(plgpu.RefType(swizzled()), plgpu.RefType()))
    def write(_: object, tile: Any, result: Any) -> None:
        warp, lane = threads.warp_and_lane()

        def write_row(place: threads.Index, rows: list[threads.Index]) -> None:
            columns = [
                threads.maximum(*(pair_at(tile, row, x, is_swizzled=True)[0] for row in rows)) for x in range(TILE)
            ]
            written = threads.Memory(result, 2, place * (MAXIMA * outputs // 2) + lane)
            for x, window in enumerate([columns[:1], *(columns[x : x + 3] for x in range(0, TILE, 2))]):
                written[x * outputs // 2] = threads.maximum(*window)

        write_row(warp + 1, [(warp * 2 + row).at_most(TILE - 1) for row in range(3)])
        with threads.only_if_zero(warp):
            write_row(warp, [warp])

    write(tile, result)


def pool_and_add(
    maxima: jax.Array,
    tiles: jax.Array,
    neighbors: jax.Array,
    count: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    across: int,
) -> jax.Array:
    """Blocks of half the size: the pool of `maxima`, `[n, 5, 5, outputs]`, plus the shortcut of `tiles`.

    `neighbors` and `count` are of tiles, and a block is `across` of them wide. `kernel` is `[inputs, outputs]`.
    """
    (inputs, outputs), dtype = kernel.shape, tiles.dtype
    sources, shortcut_sources = (_in_result_order(rows, across) for rows in source_rows(neighbors))
    parts, pixels = outputs // LANES, len(tiles) * TILE_PIXELS // 4
    programs = max(1, multiprocessors() // parts)

    def own_rows() -> list[threads.Index]:
        warp, lane = threads.warp_and_lane()
        return [warp * 16 + lane // 4 + 8 * half for half in range(2)]

    def row_of(ref: Any, row: threads.Index, channels: int) -> threads.Memory:
        """Each of a row's four threads takes 16 bytes in turn."""
        return threads.Memory(ref, 8, row * (channels // 8) + threads.warp_and_lane()[1] % 4)

    def gathered(ref: Any, table: Any, channels: int, width: int) -> jax.Array:
        """For each of 64 pixels, the maximum of the rows of `ref` that `table` names."""
        choices = table.shape[1]

        @plgpu.inline_mgpu(
            arg_types=(READ_ONLY, READ_ONLY),
            return_type=plgpu.ShapeDtypeStruct((TILE_PIXELS, width), dtype, layout=plgpu.Layout.WGMMA),
        )
        def gather(_: object, ref: Any, table: Any) -> Any:
            pairs = np.empty((1, width // 8, 2), object)
            for half, own in enumerate(own_rows()):
                rows = threads.indices_in(threads.Memory(table, choices, own)[0])
                for part in range(width // 32):
                    values = [row.zeros_if_negative(row_of(ref, row.or_zero(), channels)[4 * part]) for row in rows]
                    for place, pair in enumerate(threads.pairs_of(threads.maximum(*values))):
                        pairs[0, 4 * part + place, half] = pair
            return threads.as_operand(pairs)

        return gather(ref, table)

    @plgpu.inline_mgpu(arg_types=(plgpu.Layout.WGMMA, plgpu.RefType()))
    def store(_: object, values: Any, result: Any) -> None:
        pairs = values.registers.reshape(2, 4, 2)
        for (half, own), part in itertools.product(enumerate(own_rows()), range(2)):
            row_of(result, own, outputs)[4 * part] = threads.joined(pairs[part, :, half])

    def run(refs: Any, result_ref: Any, own_kernel: Any, own_bias: Any, has_weights: Any) -> None:
        maxima_ref, sources_ref, tiles_ref, shortcut_ref, count_ref, kernel_ref, bias_ref = refs
        group, channels = lax.axis_index("group"), pl.ds(lax.axis_index("part") * LANES, LANES)

        @pl.when(group == 0)
        def _() -> None:
            plgpu.copy_gmem_to_smem(kernel_ref.at[:, channels], own_kernel, has_weights)
            plgpu.copy_gmem_to_smem(bias_ref.at[channels], own_bias, has_weights)

        plgpu.barrier_wait(has_weights)

        @pl.loop(lax.axis_index("program") * _WORKERS + group, pl.cdiv(count_ref[0], 4), step=programs * _WORKERS)
        def _(tile: jax.Array) -> None:
            pooled = gathered(maxima_ref.at[:, channels], sources_ref.at[tile], outputs, LANES)

            def multiply(sums: Any) -> jax.Array:
                for start in range(0, inputs, _INPUTS_AT_ONCE):
                    some = pl.ds(start, width := min(_INPUTS_AT_ONCE, inputs - start))
                    operand = gathered(tiles_ref.at[:, some], shortcut_ref.at[tile], inputs, width)
                    plgpu.wgmma_wait(0)
                    plgpu.wgmma(sums, operand, own_kernel.at[some])
                return sums[...]

            shortcut = finished(pl.run_scoped(multiply, plgpu.ACC((TILE_PIXELS, LANES))), own_bias, False, dtype)
            store(pooled + shortcut, result_ref.at[tile, :, channels])

    result = plgpu.kernel(
        run,
        out_type=jax.ShapeDtypeStruct((len(sources), TILE_PIXELS, outputs), dtype),
        scratch_types=(
            plgpu.SMEM((inputs, LANES), dtype, transforms=swizzled()),
            plgpu.SMEM((LANES,), jnp.float32),
            plgpu.Barrier(num_arrivals=2),
        ),
        grid=(programs, parts),
        grid_names=("program", "part"),
        num_threads=_WORKERS,
        thread_name="group",
        compiler_params=COMPILER_PARAMS,
    )(
        (
            maxima.reshape(-1, outputs),
            sources,
            tiles.reshape(-1, inputs),
            shortcut_sources,
            count.reshape(1),
            _in_thread_order(_in_thread_order(kernel).T).T,
            _in_thread_order(bias.astype(jnp.float32)),
        )
    )
    side = min(TILE, across * TILE // 2)
    return as_blocks(result.reshape(-1, outputs)[:pixels].reshape(-1, side, side, outputs), max(1, across // 2))


def source_rows(neighbors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each tile's 4 × 4 results, the four maxima that make one, and the pixel that its shortcut reads."""
    y, x, down, right = np.indices((4, 4, 2, 2)).reshape(4, 4, 4, 4)
    # Only the last window on an axis goes on in the next tile. The others name their own maximum again.
    down, right = down * (y == 3), right * (x == 3)
    owners = neighbors.reshape(-1, 9)[:, 4 + 3 * down + right]
    rows = (owners * MAXIMA + (y + 1) * (1 - down)) * MAXIMA + (x + 1) * (1 - right)
    pixels = jnp.arange(len(neighbors))[:, None, None, None] * TILE_PIXELS + 2 * (y * TILE + x)[..., :1]
    return jnp.where(owners == ABSENT, ABSENT, rows), pixels


def _in_result_order(rows: jax.Array, across: int) -> jax.Array:
    flat = as_tiles(as_blocks(rows, across)).reshape(-1, rows.shape[-1])
    return jnp.pad(flat, ((0, -len(flat) % TILE_PIXELS), (0, 0))).reshape(-1, TILE_PIXELS, rows.shape[-1])


def _in_thread_order(weights: jax.Array) -> jax.Array:
    """Reorders the last axis, so that eight channels in a row in memory are those that one thread multiplies."""
    return weights.reshape(*weights.shape[:-1], -1, 4, 4, 2).swapaxes(-2, -3).reshape(weights.shape)

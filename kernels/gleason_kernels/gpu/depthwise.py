"""Border gathering, ReLU and depthwise convolution on blocks in one pass, for Mosaic GPU.

A program takes one block and one tile of channels, a thread for each channel or pair of them, so that every
load is coalesced. It makes a row at a time in registers, and leaves the reuse of rows to the L1 cache.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

THREADS = 128
# A row of a block must fit the registers.
LARGEST_SIDE = 32


def bordered_depthwise(
    blocks: jax.Array, neighbors: jax.Array, kernel: jax.Array, relu: bool, interpret: object = None
) -> jax.Array:
    """`depthwise(with_border(...))` for all of `[n, s, s, c]`, where `c` is a multiple of 8 from `THREADS` up."""
    (count, side, _, channels), size, span = blocks.shape, len(kernel), neighbors.shape[1]
    tile = THREADS * min(2, channels // THREADS)
    radius, center = size // 2, span // 2

    def run(blocks_ref: jax.Array, table_ref: jax.Array, taps_ref: jax.Array, result_ref: jax.Array) -> None:
        block = lax.axis_index("block")
        # The last tile overlaps the one before it, and both write the same values there.
        own = pl.ds(pl.multiple_of(jnp.minimum(lax.axis_index("tile") * tile, channels - tile), 8), tile)

        def load(ref: jax.Array, *place: jax.Array | int) -> jax.Array:
            layout = plgpu.Layout.WG_STRIDED((tile,), vec_size=tile // THREADS)
            return plgpu.layout_cast(ref[*place, own], layout).astype(jnp.float32)

        def add_tap_row(y: jax.Array, row: jax.Array | int, sums: list[jax.Array] | None) -> list[jax.Array]:
            # Shifted to be positive, so that division rounds down.
            shifted = y + row - radius + center * side
            slot_y, source_y = lax.div(shifted, side), lax.rem(shifted, side)
            slots = {x // side for x in range(-radius, side + radius)}
            owners = {slot: table_ref[block, slot_y, center + slot] for slot in sorted(slots)}
            pixels = []
            for x in range(-radius, side + radius):
                # The block stands in for an absent neighbor, and counts zero times.
                owner = owners[x // side]
                values = load(blocks_ref, lax.select(owner < 0, block, owner), source_y, x % side)
                pixels.append((jnp.maximum(values, 0) if relu else values) * (owner >= 0).astype(jnp.float32))
            for column in range(size):
                tap = load(taps_ref, row, column)
                products = [pixels[x + column] * tap for x in range(side)]
                sums = products if sums is None else list(map(jnp.add, sums, products))
            assert sums is not None
            return sums

        @pl.loop(0, side)
        def _(y: jax.Array) -> None:
            sums = lax.fori_loop(1, size, lambda row, sums: add_tap_row(y, row, sums), add_tap_row(y, 0, None))
            for x, values in enumerate(sums):
                result_ref[block, y, x, own] = values.astype(blocks.dtype)  # type: ignore[index]

    return plgpu.kernel(
        run,
        out_type=jax.ShapeDtypeStruct(blocks.shape, blocks.dtype),
        grid=(count, pl.cdiv(channels, tile)),
        grid_names=("block", "tile"),
        interpret=interpret,
    )(blocks, neighbors, kernel.astype(jnp.float32))

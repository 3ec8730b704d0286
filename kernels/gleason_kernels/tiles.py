"""Blocks cut into tiles of 8 × 8 pixels, which is the unit of the GPU's matrix products.

Tiles are blocks too, with a neighbor table of their own. Those of one block follow each other, row by row.
"""

import jax
import jax.numpy as jnp
import numpy as np

from gleason_kernels.halo import ABSENT

TILE = 8
# Channels go through the GPU's kernels this many at a time, and are padded to a multiple of it.
LANES = 64


def tile_neighbors(neighbors: jax.Array, across: int) -> jax.Array:
    """The table `[n × across², 3, 3]` for the `n` blocks of `neighbors`, each cut into `across` × `across` tiles."""
    span = neighbors.shape[1]
    slots, within = np.divmod(np.arange(across)[:, None] + np.arange(-1, 2), across)
    slots += span // 2
    owners = neighbors.reshape(len(neighbors), -1)[:, slots[:, None, :, None] * span + slots[None, :, None, :]]
    tiles = (owners * across + within[:, None, :, None]) * across + within[None, :, None, :]
    return jnp.where(owners == ABSENT, ABSENT, tiles).reshape(-1, 3, 3)


def as_tiles(blocks: jax.Array) -> jax.Array:
    """`[n, s, s, c]` cut into tiles. Blocks that are no larger than a tile stay as they are."""
    count, side, _, channels = blocks.shape
    across = max(1, side // TILE)
    split = blocks.reshape(count, across, side // across, across, side // across, channels)
    return split.swapaxes(2, 3).reshape(-1, side // across, side // across, channels)


def as_blocks(tiles: jax.Array, across: int) -> jax.Array:
    """Joins each `across` × `across` tiles into their block."""
    _, side, _, channels = tiles.shape
    joined = tiles.reshape(-1, across, across, side, side, channels).swapaxes(2, 3)
    return joined.reshape(-1, across * side, across * side, channels)

"""Borders for square blocks that lie on a grid with gaps.

A neighbor table is `[n, span, span]` with odd `span`: the indices of the blocks around each of `n`
blocks, itself in the middle, and `ABSENT` where there is none.
"""

import jax
import jax.numpy as jnp
import numpy as np

ABSENT = -1


def with_border(blocks: jax.Array, neighbors: jax.Array, before: int, after: int) -> jax.Array:
    """The table's `n` blocks, each framed by its neighbors' pixels, or by zeros where they are absent.

    `[blocks, s, s, c]` gives `[n, before + s + after, before + s + after, c]`.
    """
    _, size, _, channels = blocks.shape
    positions = np.arange(-before, size + after)
    owner = _owners(neighbors, positions, size)
    within = positions % size
    pixel = (jnp.maximum(owner, 0) * size + within[:, None]) * size + within
    gathered = blocks.reshape(-1, channels).at[pixel].get(mode="promise_in_bounds")
    return jnp.where((owner != ABSENT)[..., None], gathered, 0)


def presence(neighbors: jax.Array, size: int, before: int, after: int) -> jax.Array:
    """Which pixels of `with_border`'s result lie in a block, as booleans `[n, height, width, 1]`."""
    return (_owners(neighbors, np.arange(-before, size + after), size) != ABSENT)[..., None]


def _owners(neighbors: jax.Array, positions: np.ndarray, size: int) -> jax.Array:
    span = neighbors.shape[1]
    slots = positions // size + span // 2
    if slots[0] < 0 or slots[-1] >= span:
        raise ValueError(f"A {span} × {span} neighbor table is too small for this border on {size} px blocks.")
    return neighbors.reshape(len(neighbors), -1)[:, slots[:, None] * span + slots]

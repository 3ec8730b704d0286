"""Max pooling as maxima of shifted slices. XLA's own gradient for it is slow on a CPU."""

import functools
import itertools
import operator

import jax
import jax.numpy as jnp
from jax import lax


@jax.custom_vjp
def max_pool(x: jax.Array) -> jax.Array:
    """Unpadded 3 × 3 maximum with stride 2: `[n, 2h + 1, 2w + 1, c]` to `[n, h, w, c]`."""
    return functools.reduce(jnp.maximum, _taps(x))


def _taps(x: jax.Array) -> list[jax.Array]:
    count, height, width, channels = x.shape
    return [
        lax.slice(x, (0, top, left, 0), (count, top + height - 2, left + width - 2, channels), (1, 2, 2, 1))
        for top, left in itertools.product(range(3), repeat=2)
    ]


def _forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    if not x.shape[1] % 2 == x.shape[2] % 2 == 1:
        raise ValueError(f"Height and width must be odd, not {x.shape[1:3]}.")
    # The winner is recorded. Finding it later by equality fails when XLA recomputes the input
    # with other rounding.
    best, *others = _taps(lax.optimization_barrier(x))
    winner = jnp.zeros(best.shape, jnp.int8)
    for tap, values in enumerate(others, start=1):
        best, winner = jnp.maximum(best, values), jnp.where(values > best, tap, winner)
    return best, winner


def _backward(winner: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
    count, height, width, channels = cotangent.shape
    margins = ((0, 0), (1, 1), (1, 1), (0, 0))
    winner, cotangent = lax.optimization_barrier((jnp.pad(winner, margins), jnp.pad(cotangent, margins)))

    def from_tap(top: int, left: int) -> jax.Array:
        # Taps in the third row or column belong to the window before.
        rows, columns = slice(1 - top // 2, height + 2 - top // 2), slice(1 - left // 2, width + 2 - left // 2)
        return jnp.where(winner[:, rows, columns] == 3 * top + left, cotangent[:, rows, columns], 0)

    def at_parity(row: int, column: int) -> jax.Array:
        taps = itertools.product(range(row, 3, 2), range(column, 3, 2))
        return functools.reduce(operator.add, itertools.starmap(from_tap, taps))

    woven = jnp.stack([jnp.stack([at_parity(row, 0), at_parity(row, 1)], 3) for row in (0, 1)], 2)
    return (woven.reshape(count, 2 * height + 2, 2 * width + 2, channels)[:, :-1, :-1],)


max_pool.defvjp(_forward, _backward)

"""Gives a tile the grain of another. Scanners differ in how much contrast they keep at each scale and in each color."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from gleason_jax.training.looks.jpeg import TO_YCBCR
from gleason_jax.training.looks.planes import Tiles, blurred, mixed

# Bands of the spectrum are differences of blurs. Unlike a Fourier transform's, they can differ from tile to tile.
_BLUR_STEPS = (1, 2, 4)
_LARGEST_GAIN = 2.0


def restyled(x: jax.Array, tiles: Tiles, strengths: jax.Array) -> jax.Array:
    """Moves each tile's power, in three bands of luma and both chromas, toward that of a tile of the previous sheet.

    `x` is in 0..1. `strengths` is `[1, *tiles.shape]`: 0 changes nothing, and 1 goes all the way.
    """
    count, most = tiles.shape
    previous = jnp.roll(jnp.arange(count), 1)
    partners = jnp.arange(most) % (tiles.numbers.max((1, 2))[previous, None] + 1)

    def gains(_number: int, band: jax.Array) -> jax.Array:
        power = tiles.means(band**2) + 1e-8
        full = jnp.clip(jnp.sqrt(power[:, previous[:, None], partners] / power), 1 / _LARGEST_GAIN, _LARGEST_GAIN)
        return full**strengths

    return _with_gains(x, tiles, gains)


def regrained(key: jax.Array, x: jax.Array, tiles: Tiles, strength: float) -> jax.Array:
    """As `restyled`, but with no other tile to go by. Half of a band's random gain is common to its three colors."""
    draws = jax.random.uniform(key, (len(_BLUR_STEPS), 4, *tiles.shape), minval=-strength / 2, maxval=strength / 2)
    return _with_gains(x, tiles, lambda number, _band: _LARGEST_GAIN ** (draws[number, :3] + draws[number, 3]))


def _with_gains(x: jax.Array, tiles: Tiles, gains: Callable[[int, jax.Array], jax.Array]) -> jax.Array:
    """`gains` takes a band's number and planes, and gives `[3, *tiles.shape]`."""
    rest, change = mixed(x, TO_YCBCR), jnp.zeros_like(x)
    for number, step in enumerate(_BLUR_STEPS):
        coarser = jax.lax.optimization_barrier(blurred(rest, step))
        band, rest = rest - coarser, coarser
        change += band * tiles.spread(gains(number, band) - 1)
    return jnp.clip(x + mixed(change, np.linalg.inv(TO_YCBCR)), 0, 1)

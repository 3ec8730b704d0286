"""Random changes to a batch of sheets, made on the device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from gleason_jax.training.data.sheets import Sheet
from gleason_jax.training.looks.jpeg import as_jpeg
from gleason_jax.training.looks.planes import Tiles, blurred, mixed
from gleason_jax.training.looks.restyling import regrained, restyled
from gleason_jax.training.recipe import Augmentation

# Optical densities of hematoxylin and eosin (Ruifrok and Johnston 2001), and the direction normal to both.
_DYES = np.array([(0.65, 0.70, 0.29), (0.07, 0.99, 0.11)])
_STAINS = np.vstack([_DYES, np.cross(*_DYES) / np.linalg.norm(np.cross(*_DYES))])
# The most light that a tile loses, and by how much each color's loss differs from that.
_DIMMING, _TINT = 0.16, 0.06

# Takes a delta and a number of channels, and gives each pixel its tile's draw from ±delta.
Draw = Callable[[float, int], jax.Array]


def augment(key: jax.Array, sheets: Sheet, settings: Augmentation) -> Sheet:
    """The same sheets in one of 8 orientations, with float32 pixels in 0..255."""
    return change_look(key, orient(jax.random.split(key, 12)[0], sheets), settings)


def orient(key: jax.Array, sheets: Sheet) -> Sheet:
    """Each sheet, with its labels, in one of 8 orientations."""
    choices = jax.random.bernoulli(key, shape=(3, len(sheets.pixels)))
    return jax.tree.map(lambda array: _oriented(array, choices), sheets)


def change_look(key: jax.Array, sheets: Sheet, settings: Augmentation) -> Sheet:
    """The sheets as another lab and scanner might show them, with float32 pixels in 0..255. Nothing moves."""
    _, cutout_key, noise_key, *keys = jax.random.split(key, 12)
    # Drawn from the end, so a stored run keeps its random numbers however many are put in front.
    keys = [*jax.random.split(jax.random.fold_in(key, 12), 12), *keys]
    # A GPU's division is approximate, and would leave glass just short of white.
    scaled = jnp.asarray(sheets.pixels, jnp.float32) * (1 / 255)
    # With a plane for each color, the arithmetic runs along rows and not along three channels.
    x = jax.lax.optimization_barrier(jnp.moveaxis(scaled, -1, 0))
    tiles = Tiles(jnp.asarray(sheets.tiles), x.shape[-1])

    def draw(delta: float, channels: int = 1) -> jax.Array:
        return tiles.spread(jax.random.uniform(keys.pop(), (channels, *tiles.shape), jnp.float32, -delta, delta))

    def strengths(share: float) -> jax.Array:
        """For that share of the tiles a number from 0 to 1, and for the others 0."""
        return jnp.maximum(1 - jax.random.uniform(keys.pop(), (1, *tiles.shape)) / share, 0)

    if settings.restyle:
        x = restyled(x, tiles, strengths(settings.restyle))
    if settings.grain:
        x = regrained(keys.pop(), x, tiles, settings.grain)
    if settings.dyes:
        x = _with_other_dyes(x, draw(settings.dyes, 6))
    if settings.stain:
        x = _restained(x, draw, settings.stain)
    if settings.gamma:
        x = jnp.maximum(x, 1e-4) ** jnp.exp(draw(settings.gamma))
    if settings.saturation or settings.hue:
        x = shift_hue_and_saturation(x, draw(settings.hue), 1 + draw(settings.saturation))
    if settings.contrast:
        mean = x.mean((2, 3), keepdims=True)
        x = mean + (x - mean) * (1 + draw(settings.contrast))
    x += draw(settings.brightness)
    if settings.glass:
        loss = tiles.spread(strengths(settings.glass)) * (_DIMMING + draw(_TINT, 3))
        x = jnp.minimum(x, 1) * (1 - loss)
    if settings.sharpness:
        amount = draw(settings.sharpness)
        x += jnp.where(amount < 0, amount, 0.7 * amount) * (x - blurred(x))
        noise = jax.lax.optimization_barrier(jax.random.normal(noise_key, (3, 1, *x.shape[2:]), x.dtype))
        x += noise * jnp.maximum(draw(0.03 * settings.sharpness), 0)
    if settings.cutout_px:
        x = _cut_out(cutout_key, x, settings.cutout_px)
    planes = jax.lax.optimization_barrier(255 * jnp.clip(x, 0, 1))
    if settings.jpeg:
        strength = tiles.spread(strengths(settings.jpeg))[0]
        planes = jnp.where(strength > 0, as_jpeg(planes, 95 - 65 * strength), planes)
    return sheets._replace(pixels=jnp.moveaxis(planes, 0, -1))  # type: ignore[arg-type]


def shift_hue_and_saturation(x: jax.Array, turns: jax.Array, factor: jax.Array) -> jax.Array:
    """In HSV: adds `turns` of the circle to the hue, and multiplies the saturation. `x` is `[3, ...]`."""
    red, green, blue = x
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    safe = jnp.maximum(chroma, 1e-6)
    sixths = jnp.where(
        value == red,
        (green - blue) / safe,
        jnp.where(value == green, (blue - red) / safe + 2, (red - green) / safe + 4),
    )
    position = sixths + 6 * turns + jnp.array([5.0, 3.0, 1.0], x.dtype).reshape(3, *[1] * red.ndim)
    position -= 6 * jnp.floor(position / 6)
    return value - jnp.clip(chroma * factor, 0, value) * jnp.clip(jnp.minimum(position, 4 - position), 0, 1)


def _oriented(array: jax.Array | np.ndarray, choices: jax.Array) -> jax.Array:
    down, across, diagonal = choices.reshape(3, -1, *[1] * (array.ndim - 1))
    result = jnp.where(down, array[:, ::-1], array)
    result = jnp.where(across, result[:, :, ::-1], result)
    return jnp.where(diagonal, result.swapaxes(1, 2), result) if array.shape[1] == array.shape[2] else result


def _restained(x: jax.Array, draw: Draw, strength: float) -> jax.Array:
    """Scales each dye, then each color's density a little, as another dye lot or scanner would."""
    amounts = mixed(-jnp.log(jnp.maximum(x, 1 / 255)), np.linalg.inv(_STAINS)) * jnp.exp(draw(strength, 3))
    return jnp.minimum(jnp.exp(-mixed(amounts, _STAINS) * jnp.exp(draw(strength / 3, 3))), 1)


def _with_other_dyes(x: jax.Array, shifts: jax.Array) -> jax.Array:
    """Adds `shifts` `[6, ...]` to the red, green and blue densities of hematoxylin, and then to those of eosin."""
    hematoxylin, eosin, _ = mixed(-jnp.log(jnp.maximum(x, 1 / 255)), np.linalg.inv(_STAINS))
    return jnp.minimum(x * jnp.exp(-hematoxylin * shifts[:3] - eosin * shifts[3:]), 1)


def _cut_out(key: jax.Array, x: jax.Array, side_px: int) -> jax.Array:
    corners = jax.random.randint(key, (2, x.shape[1], 1), 0, max(x.shape[2] - side_px, 0) + 1)
    rows, columns = (jnp.arange(x.shape[2]) >= corners) & (jnp.arange(x.shape[2]) < corners + side_px)
    return jnp.where(rows[:, :, None] & columns[:, None, :], 0.5, x)

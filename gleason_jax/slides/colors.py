"""What the colors of an overview say, once its glass is known.

Both dyes of H&E absorb green most, so its hues run from violet to pink. That leaves out glass, shadows, dust and
black, blue or green ink, however dark they are.
"""

from dataclasses import dataclass

import numpy as np

from gleason_jax.slides.overview import BLOCKS_A_SIDE, Overview, as_block_map, block_counts
from gleason_jax.slides.tiles import GLASS

# In levels that are absorbed.
_MIN_TINT, _MIN_MARK = 7, 25
# A pixel counts as tissue if it is at least a seventh as dark as the darkest in its cell.
FAINTEST = 7
_VARIATION_WEIGHT = 5
# What rounding to whole levels does to a hue, in squared levels.
_ROUNDING = 0.17


@dataclass(frozen=True)
class Colors:
    # Block maps that count pixels: in H&E's hues, in immunohistochemistry's, and those that anything colors.
    he: np.ndarray
    immunostain: np.ndarray
    marked: np.ndarray
    # `[3, rows, columns]`: each cell's mean optical density of red, green and blue.
    density: np.ndarray
    # `[rows, columns]`: how far a cell's pixels are from being more and less of one dye, as the sine of an angle.
    hue_spread: np.ndarray


def measure_colors(overview: Overview, glass: np.ndarray) -> Colors:
    counts = np.zeros((3, *overview.grid, BLOCKS_A_SIDE, BLOCKS_A_SIDE), np.uint8)
    density, hue_spread = np.zeros((3, *overview.grid), np.float32), np.zeros(overview.grid, np.float32)
    # Most cells are bare glass, and their darkest values are a cheap way to see it.
    for places, pixels in overview.batches(_absorbed(overview.darkest, glass).max(0) > _MIN_TINT):
        red, green, blue = absorbed = _absorbed(pixels, glass)
        # JPEG spreads the tissue's tint onto the glass beside it, but not its darkness.
        darkness = 3 * red + 6 * green + blue
        is_stained = is_he(red, green, blue) & (darkness > darkness.max((0, 1)) // FAINTEST)
        kinds = is_stained, _is_immunostain(red, green, blue), is_stained | (absorbed.max(0) >= _MIN_MARK)
        counts[:, *places] = [block_counts(kind) for kind in kinds]
        density[:, *places], hue_spread[places] = _density_and_spread(absorbed[:, ::3, ::3])
    he, immunostain, marked = map(as_block_map, counts)
    return Colors(he, immunostain, marked, density, hue_spread)


def is_he(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Whether pixels have H&E's hues, violet to pink. Takes the levels of each color that are absorbed, as int16."""
    over_red, over_blue = green - red, green - blue
    is_tinted = over_red + over_blue >= 2 * _MIN_TINT
    return is_tinted & (8 * over_red > over_blue) & (6 * over_blue > over_red) & (green < 235)


def _absorbed(pixels: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """int16 `[3, ...]`: how many levels of each color are absorbed, if glass counts as 255."""
    light = np.maximum(glass, 1).reshape(3, *(1,) * (pixels.ndim - 1))
    absorbed = light - pixels
    np.maximum(absorbed, 0, out=absorbed)
    # A gain in 128ths keeps this in 16 bits, which is twice as fast as floats.
    absorbed *= GLASS * 128 // light
    absorbed >>= 7
    return absorbed


def _is_immunostain(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """True for DAB's brown, and for the gray-blue of hematoxylin alone, which is duller than ink."""
    bluer = red - blue
    is_brown = (blue - green > 4) & (green - red > 4) & (bluer < -20) & (red > 20)
    is_counterstain = (bluer > 2 * _MIN_TINT) & (bluer < 70) & (abs(red - green) < bluer >> 1)
    return is_brown | (is_counterstain & (blue < 130))


def _density_and_spread(absorbed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes `[3, height, width, n]`."""
    levels = absorbed.reshape(3, -1, absorbed.shape[-1]).astype(np.float32)
    densities = np.log((GLASS + 1) / (GLASS + 1 - levels))
    # Ink is thicker and thinner, which scales its density, or covers more and less, which scales what it absorbs.
    return densities.mean(1), np.minimum(_spread(densities * GLASS), _spread(levels))


def _spread(colors: np.ndarray) -> np.ndarray:
    """Takes `[3, pixels, n]`, in levels."""
    mean = colors.mean(1, keepdims=True)
    dye = mean / np.sqrt(np.square(mean).sum(0) + 1e-12)
    beside_dye = np.square(colors - dye * (colors * dye).sum(0)).sum((0, 1)) - _ROUNDING * colors.shape[1]
    # Dense ink would drown the hues of tissue under it, so they are also held against how much the cell varies.
    size = np.minimum(np.square(colors).sum((0, 1)), _VARIATION_WEIGHT**2 * np.square(colors - mean).sum((0, 1)))
    return np.sqrt(np.maximum(beside_dye, 0) / (size + 1e-12))

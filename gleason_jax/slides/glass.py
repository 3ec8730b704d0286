"""The color of a slide's bare glass, at any tint or brightness.

Glass is the even color that borders on the tissue, outside it or in its lumens, and that the tissue does not
outshine. Where nothing fits that, as in solid tissue from edge to edge, glass is taken to be white.
"""

import numpy as np

from gleason_jax.slides.overview import Overview, count_around, sum_by_cell
from gleason_jax.slides.tiles import GLASS

# Limits on a block's `Texture`.
_EVEN_SLOPE, _TISSUE_ROUGHNESS = 0.02, 0.012
# Scanners fill what they did not scan with white, which compression leaves at least this bright.
_WHITE = 252
# Levels by which one glass varies, and by which sharpening makes small lumens brighter than glass.
_GLASS_VARIES, _OVERSHOOT = 6, 8
_MIN_BLOCKS = 3
_MAX_BLOCKS_JUDGED = 2048
# Secretions and pale tissue are even and pink too, but there is little of them beside the tissue that holds them.
_PINK_TINT, _MIN_PINK_SHARE = 14, 0.15


def glass_color(overview: Overview) -> np.ndarray:
    """int16 `[3]`: red, green and blue."""
    white = np.full(3, GLASS, np.int16)
    is_even = overview.texture.slope < _EVEN_SLOPE
    is_uneven = ~is_even
    is_even &= _is_inside(overview, is_even.shape)
    is_tissue = count_around(overview.texture.roughness > _TISSUE_ROUGHNESS, 1) >= 6
    bordering = is_even & (count_around(is_tissue, 3) > 0) if is_tissue.any() else is_even
    colors = _some_colors(overview, bordering)
    is_white = colors.min(1) >= _WHITE
    # Tissue that is far out of focus is uneven, though not rough.
    highlights = _highlights(overview, is_tissue) or _highlights(overview, is_uneven)
    candidates = colors[~is_white & (colors.mean(1) >= highlights - _OVERSHOOT)]
    if len(candidates) < max(_MIN_BLOCKS, is_white.sum()):
        return white
    # Pale ink and shadows can border on tissue too, and they are darker than the glass that they lie on.
    bright = candidates[np.argsort(candidates.sum(1), kind="stable")[len(candidates) * 4 // 5]]
    glass = np.median(candidates[_is_like(candidates, bright)], axis=0).round().astype(np.int16)
    if glass @ (1, -2, 1) >= _PINK_TINT:
        blocks = _is_like(_some_colors(overview, is_even), glass).mean() * is_even.sum()
        if blocks < _MIN_PINK_SHARE * is_uneven.sum():
            return white
    return glass


def _is_inside(overview: Overview, shape: tuple[int, ...]) -> np.ndarray:
    """Which blocks lie wholly within the slide. The white beyond it says nothing about its glass."""
    rows, columns = (
        np.arange(1, blocks + 1) <= side * blocks / cells + 1e-6
        for blocks, side, cells in zip(shape, overview.extent, overview.grid, strict=True)
    )
    return rows[:, None] & columns


def _some_colors(overview: Overview, wanted: np.ndarray) -> np.ndarray:
    blocks = np.flatnonzero(wanted)
    some = blocks[:: len(blocks) // _MAX_BLOCKS_JUDGED + 1]
    return overview.block_colors(*np.divmod(some, wanted.shape[1])).astype(np.int16)


def _is_like(colors: np.ndarray, color: np.ndarray) -> np.ndarray:
    return np.abs(colors - color).max(1) <= _GLASS_VARIES


def _highlights(overview: Overview, is_tissue: np.ndarray) -> float:
    """How bright the tissue's cells get, away from white that may be unscanned. 0 if there are no such cells."""
    is_white = (overview.darkest.min(0) >= _WHITE) | (overview.share_inside < 1 - 1e-6)
    inner = (sum_by_cell(is_tissue) >= 8) & (count_around(is_white, 1) == 0)
    return float(np.quantile(overview.brightest[:, inner].mean(0), 0.75)) if inner.any() else 0.0

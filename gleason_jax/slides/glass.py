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
UNSCANNED_WHITE = 252
# Levels by which one glass varies, by which small gaps in tissue differ from it, and by which they can be brighter.
GLASS_VARIES, GAPS_VARY, OVERSHOOT = 6, 14, 8
LUMA = np.array([0.3, 0.6, 0.1], np.float32)
MIN_BLOCKS = 3
_MAX_BLOCKS_JUDGED, _MAX_CELLS_JUDGED = 2048, 128
# Secretions and pale tissue are even and pink too, but there is little of them beside the tissue that holds them.
# Where white is near, a scanner may have left only a rim of glass.
PINK_TINT, MIN_PINK_SHARE, MIN_PINK_RIM = 14, 0.15, 0.04
# Pinker than this is ink or blurred tissue. Taken for glass, it would hide all the paler tissue.
MOST_PINK_TINT, PINKNESS = 85, (1, -2, 1)


def glass_color(overview: Overview) -> np.ndarray:
    """int16 `[3]`: red, green and blue."""
    white = np.full(3, GLASS, np.int16)
    is_even = overview.texture.slope < _EVEN_SLOPE
    is_uneven = ~is_even
    is_even &= _is_inside(overview, is_even.shape)
    is_tissue = count_around(overview.texture.roughness > _TISSUE_ROUGHNESS, 1) >= 6
    colors = _some_colors(overview, is_even & (count_around(is_tissue, 2) > 0))
    if len(colors) < MIN_BLOCKS:
        colors = _some_colors(overview, is_even)
    # Tissue that is far out of focus is uneven, though not rough.
    highlights = _highlights(overview, is_tissue if is_tissue.any() else is_uneven)
    is_white = colors.min(1) >= UNSCANNED_WHITE
    is_outshone = colors @ LUMA < (np.quantile(highlights @ LUMA, 0.75) - OVERSHOOT if len(highlights) else 0)
    candidates = colors[~is_white & ~is_outshone & (colors @ PINKNESS <= MOST_PINK_TINT)]
    if len(candidates) < MIN_BLOCKS:
        return white
    # Pale ink and shadows can border on tissue too, and they are darker than the glass that they lie on.
    bright = candidates[np.argsort(candidates @ LUMA, kind="stable")[len(candidates) * 4 // 5]]
    glass = np.median(candidates[_is_like(candidates, bright)], axis=0).round().astype(np.int16)
    # White that comes close to the tissue is its glass, unless the tissue's own gaps show the other color.
    if is_white.sum() > len(candidates) and _is_like(highlights, glass, GAPS_VARY).sum() <= len(highlights) // 10:
        return white
    if glass @ PINKNESS >= PINK_TINT:
        blocks = _is_like(_some_colors(overview, is_even), glass).mean() * is_even.sum()
        if blocks < (MIN_PINK_RIM if is_white.sum() >= MIN_BLOCKS else MIN_PINK_SHARE) * is_uneven.sum():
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


def _is_like(colors: np.ndarray, color: np.ndarray, levels: int = GLASS_VARIES) -> np.ndarray:
    return np.abs(colors - color).max(1) <= levels


def _highlights(overview: Overview, is_tissue: np.ndarray) -> np.ndarray:
    """`[n, 3]`: the brightest spot in some of the tissue's cells, away from white that may be unscanned."""
    is_white = (overview.darkest.min(0) >= UNSCANNED_WHITE) | (overview.share_inside < 1 - 1e-6)
    inner = np.argwhere((sum_by_cell(is_tissue) >= 8) & (count_around(is_white, 1) == 0))
    pixels = overview.pixels(*inner[:: len(inner) // _MAX_CELLS_JUDGED + 1].T).astype(np.float32)
    # A spot is 2 × 2 pixels, because JPEG and sharpening make single ones brighter than glass.
    lines = pixels[:, 1:] + pixels[:, :-1]
    spots = (lines[:, :, 1:] + lines[:, :, :-1]).reshape(-1, 15 * 15, 3) / 4
    return spots[np.arange(len(spots)), (spots @ LUMA).argmax(1)]

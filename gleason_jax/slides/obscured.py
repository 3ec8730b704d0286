"""Where finding tissue may have gone wrong: marks that may hide it, and pieces of it that may be ink."""

import numpy as np
from scipy import ndimage

from gleason_jax.slides.colors import Colors
from gleason_jax.slides.ink import ALL_AROUND, SAME_HUE
from gleason_jax.slides.overview import OVERVIEW_CELL_PX, Texture, count_around, sum_by_cell
from gleason_jax.slides.stain import TYPICAL_HE

_MOST_PIXELS = 0.7 * OVERVIEW_CELL_PX**2
_MOST_BLOCKS = 5
_FEWEST_CELLS = 3
# Optical densities. Shadows and glue are paler than the first. Ink past the second may let nothing show through.
_INK, _DENSE_INK = 0.4, 1.0
# What is left of tissue's roughness under ink that hides nine tenths of it.
_FAINTLY_ROUGH = 0.004
# Pieces of this many cells on one slide differ in hue by up to about 0.23 radians.
_LARGE_PIECE, _OTHER_HUE = 12, np.cos(0.3)


def obscured_cells(mask: np.ndarray, texture: Texture, colors: Colors) -> np.ndarray:
    """`[n, 2]` rows and columns of such places, given the cells that were taken for tissue."""
    return np.concatenate([_hiding_marks(mask, texture, colors), _odd_pieces(mask, colors)])


def _hiding_marks(mask: np.ndarray, texture: Texture, colors: Colors) -> np.ndarray:
    """All marks outside the tissue but faint, smooth ones that lie apart from it and have another hue."""
    is_left_out = ~mask & (sum_by_cell(colors.marked) >= _MOST_PIXELS)
    cells, density = np.argwhere(is_left_out), colors.density[:, is_left_out]
    if len(cells) < _FEWEST_CELLS:
        return cells[:0]
    is_stained = _cosines(colors.density[:, mask].mean(1) if mask.any() else np.array(TYPICAL_HE), density) > SAME_HUE
    is_rough = sum_by_cell(texture.roughness > _FAINTLY_ROUGH)[is_left_out] >= _MOST_BLOCKS
    touches = count_around(mask, 1)[is_left_out] > 0
    is_doubtful = is_stained | (density.max(0) > np.where(is_rough | touches, _INK, _DENSE_INK))
    marks = ndimage.label(is_left_out, ALL_AROUND)[0][is_left_out]
    return cells[(np.bincount(marks, is_doubtful) >= _FEWEST_CELLS)[marks]]


def _odd_pieces(mask: np.ndarray, colors: Colors) -> np.ndarray:
    """Grainy ink is as rough as tissue, but seldom has the hue of the piece that is most like H&E."""
    cells, pieces = np.argwhere(mask), ndimage.label(mask, ALL_AROUND)[0][mask]
    large = np.flatnonzero(np.bincount(pieces) >= _LARGE_PIECE)
    if len(large) < 2:
        return cells[:0]
    hues = np.stack([np.bincount(pieces, color[mask])[large] for color in colors.density])
    usual = hues[:, _cosines(np.array(TYPICAL_HE), hues).argmax()]
    return cells[np.isin(pieces, large[_cosines(usual, hues) < _OTHER_HUE])]


def _cosines(density: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of the angles between one color's optical density and `[3, n]` others."""
    return density @ others / (np.linalg.norm(density) * np.linalg.norm(others, axis=0))

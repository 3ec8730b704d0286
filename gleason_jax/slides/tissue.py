"""Finding the cells that hold H&E-stained tissue, on a small overview of the slide.

Both dyes absorb green most, so tissue is told by its hue. That leaves out glass, shadows, dust
and black, blue, green or red ink, however dark they are. Violet and pink ink is told by being dark and even.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gleason_jax.errors import SlideError
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tiles import GLASS
from gleason_jax.stain import Density, mean_density, normalization_table
from gleason_jax.vocabulary import CELL_MM2, CELL_UM

OVERVIEW_CELL_PX = 16
OVERVIEW_MPP = CELL_UM / OVERVIEW_CELL_PX
MIN_CELL_COVER = 0.2
MIN_PIECE_MM2 = 0.015

_SQUARE_CELLS = 16
_MIN_TINT = 7
_CELLS_AT_ONCE = 4096
# Ink absorbs this much green, and varies this little over 24 µm. Nuclei keep tissue from being that even.
_INK_ABSORBS, _INK_VARIES = 100, 6


@dataclass(frozen=True)
class Tissue:
    # Booleans `[rows, columns]` on the grid of cells, which starts at the slide's corner.
    mask: np.ndarray
    # How much of each cell counts as tissue; zero outside the mask.
    share: np.ndarray
    is_other_stain: bool
    glass_color: np.ndarray
    # (row, column) and uint8 `[n, 16, 16, 3]` of the tissue cells and those next to them.
    thumbnail_cells: np.ndarray
    thumbnails: np.ndarray

    @property
    def cells(self) -> np.ndarray:
        """(row, column) of each tissue cell."""
        return np.argwhere(self.mask)

    @property
    def area_mm2(self) -> float:
        return float(self.share.sum(dtype=float)) * CELL_MM2

    @functools.cached_property
    def stain_density(self) -> Density:
        return mean_density(self.thumbnails[self.mask[tuple(self.thumbnail_cells.T)], ::2, ::2], self.glass_color)

    def stain_table(self, target: Density | None) -> np.ndarray | None:
        """What `read_cells` needs for this slide."""
        return normalization_table(self.stain_density, self.glass_color, target) if target else None


def find_tissue(slide: Slide) -> Tissue:
    overview = _read_overview(slide)
    # One pixel in 64 is plenty to judge the slide as a whole.
    sample = overview[:, :, 4::8, 4::8].reshape(-1, 3).astype(np.int16)
    _check_brightfield(sample)
    glass = _glass_color(sample)
    he_cover, other_cover = _stain_cover(overview, glass)
    _remove_ink(he_cover, overview, glass)
    mask = _without_specks(he_cover)
    # Lumens count as tissue, and the glass in a cell at the edge does not.
    share = np.where(ndimage.binary_erosion(mask), 1, he_cover) * mask
    is_other_stain = _without_specks(other_cover).any() and other_cover[other_cover > 0.4].sum() > he_cover.sum()
    near = ndimage.binary_dilation(mask, np.ones((3, 3)))
    return Tissue(mask, share, bool(is_other_stain), glass, np.argwhere(near), overview[near])


def _read_overview(slide: Slide) -> np.ndarray:
    columns, rows = (max(1, math.ceil(side / CELL_UM - 1e-6)) for side in slide.size_um)
    down, across = -(-rows // _SQUARE_CELLS), -(-columns // _SQUARE_CELLS)
    side_px = _SQUARE_CELLS * OVERVIEW_CELL_PX
    corners = np.indices((down, across))[::-1].reshape(2, -1).T * side_px
    squares = read_squares(slide, OVERVIEW_MPP, corners, side_px)
    split = squares.reshape(down, across, _SQUARE_CELLS, OVERVIEW_CELL_PX, _SQUARE_CELLS, OVERVIEW_CELL_PX, 3)
    cells = split.transpose(0, 2, 1, 4, 3, 5, 6)
    return cells.reshape(down * _SQUARE_CELLS, across * _SQUARE_CELLS, *cells.shape[-3:])[:rows, :columns]


def _extremes(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def _check_brightfield(sample: np.ndarray) -> None:
    low, high = _extremes(sample)
    is_scanned = low < GLASS - 1
    if is_scanned.mean() > 0.2 and np.median(high[is_scanned]) < 60:
        raise SlideError("The slide is not a brightfield color image: its background is dark, as in fluorescence.")
    if (high - low).max() <= 2 and np.count_nonzero((high > 80) & (high < 190)) >= 20:
        raise SlideError("The slide is not a brightfield color image: it is grayscale.")


def _glass_color(sample: np.ndarray) -> np.ndarray:
    """The commonest bright, nearly gray color. Pure white is left out: it fills unscanned areas."""
    low, high = _extremes(sample)
    candidates = sample[(low > 190) & (low < GLASS) & (high - low <= 16)].astype(np.int32)
    if not len(candidates):
        return np.full(3, GLASS, np.int16)
    _, first, counts = np.unique(candidates @ [65536, 256, 1], return_index=True, return_counts=True)
    return candidates[first[counts.argmax()]].astype(np.int16)


def _stain_cover(overview: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """`[2, rows, columns]`: the share of each cell in H&E's colors, and in immunohistochemistry's."""
    cover = np.zeros((2, *overview.shape[:2]), np.float32)
    # Most cells are bare glass, and their darkest sample is a cheap way to see it.
    darkest = overview.reshape(*overview.shape[:2], -1).min(-1)
    rows, columns = np.nonzero(darkest < glass.min() - _MIN_TINT)
    for start in range(0, len(rows), _CELLS_AT_ONCE):
        some = rows[start : start + _CELLS_AT_ONCE], columns[start : start + _CELLS_AT_ONCE]
        pixels = overview[some]
        red, green, blue = (np.maximum(glass[c] - pixels[..., c], 0) for c in range(3))
        cover[0][some] = _is_he(red, green, blue).mean((1, 2))
        cover[1][some] = _is_immunostain(red, green, blue).mean((1, 2))
    return cover


def _remove_ink(cover: np.ndarray, overview: np.ndarray, glass: np.ndarray) -> None:
    """Takes from `cover` the ink and its margin, wherever a quarter of a cell nearby is ink."""

    def is_ink(cells: np.ndarray) -> np.ndarray:
        green = overview[cells][..., 1]
        return (ndimage.morphological_gradient(green, (1, 3, 3)) <= _INK_VARIES) & (glass[1] - green >= _INK_ABSORBS)

    is_inked = cover >= MIN_CELL_COVER
    is_inked[is_inked] = is_ink(is_inked).mean((1, 2)) > 0.25
    if is_inked.any():
        near = ndimage.binary_dilation(is_inked, np.ones((5, 5))) & (cover > 0)
        cover[near] = np.maximum(cover[near] - ndimage.maximum_filter(is_ink(near), (1, 7, 7)).mean((1, 2)), 0)


def _is_he(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Takes how much of each color is absorbed. True from violet to pink."""
    over_red, over_blue = green - red, green - blue
    is_tinted = over_red + over_blue >= 2 * _MIN_TINT
    return is_tinted & (8 * over_red > over_blue) & (6 * over_blue > over_red) & (green < 235)


def _is_immunostain(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """True for DAB's brown, and for the gray-blue of hematoxylin alone, which is duller than ink."""
    is_brown = (blue - green > 4) & (green - red > 4) & (blue - red > 20) & (red > 20)
    is_counterstain = (red - blue > 2 * _MIN_TINT) & (red - blue < 70) & (abs(red - green) < (red - blue) // 2)
    return is_brown | (is_counterstain & (blue < 130))


def _without_specks(cover: np.ndarray) -> np.ndarray:
    pieces, _ = ndimage.label(cover >= MIN_CELL_COVER, np.ones((3, 3)))
    areas_mm2 = np.bincount(pieces.ravel(), cover.ravel()) * CELL_MM2
    return (pieces > 0) & (areas_mm2 >= MIN_PIECE_MM2)[pieces]

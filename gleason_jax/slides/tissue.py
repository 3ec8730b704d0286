"""Finding the cells that hold H&E-stained tissue, on a small overview of the slide."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gleason_jax.common.errors import SlideError
from gleason_jax.common.vocabulary import CELL_MM2
from gleason_jax.slides.colors import measure_colors
from gleason_jax.slides.glass import glass_color
from gleason_jax.slides.ink import find_ink
from gleason_jax.slides.obscured import obscured_cells
from gleason_jax.slides.overview import OVERVIEW_CELL_PX, Overview, count_around, read_overview, sum_by_cell
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.stain import Density, balancing_table, mean_density, normalization_table
from gleason_jax.slides.tiles import GLASS

MIN_CELL_COVER = 0.2
MIN_PIECE_MM2 = 0.015

_MIN_GRAY_SPREAD = 5
# Orange ink on H&E looks like immunohistochemistry's brown, so inked tissue says less about the stain.
_INKED_DOUBT = 0.55


@dataclass(frozen=True)
class Tissue:
    # Booleans `[rows, columns]` on the grid of cells, which starts at the slide's corner.
    mask: np.ndarray
    # How much of each cell counts as tissue; zero outside the mask.
    share: np.ndarray
    is_other_stain: bool
    glass_color: np.ndarray
    # Booleans `[rows, columns]`: the cells that ink or blood has colored, which say nothing about the stain.
    is_discolored: np.ndarray
    # (row, column) and uint8 `[n, 16, 16, 3]` of the tissue cells and those next to them.
    thumbnail_cells: np.ndarray
    thumbnails: np.ndarray
    # (row, column) of the cells where ink or blur may hide tissue, or where ink may have passed for it.
    obscured_cells: np.ndarray

    @property
    def cells(self) -> np.ndarray:
        """(row, column) of each tissue cell."""
        return np.argwhere(self.mask)

    @property
    def area_mm2(self) -> float:
        return float(self.share.sum(dtype=float)) * CELL_MM2

    @functools.cached_property
    def stain_density(self) -> Density:
        clean = self.mask & ~self.is_discolored
        chosen = (clean if clean.any() else self.mask)[tuple(self.thumbnail_cells.T)]
        return mean_density(self.thumbnails[chosen, ::2, ::2], self.glass_color)

    def stain_table(self, target: Density | None) -> np.ndarray | None:
        """What `read_cells` needs to make this slide's glass white and, given a target, its stain like that."""
        if target:
            return normalization_table(self.stain_density, self.glass_color, target)
        return balancing_table(self.glass_color)


def find_tissue(slide: Slide) -> Tissue:
    """A slide's tissue, without ink and specks. Raises `SlideError` if it is not a brightfield color image."""
    overview = read_overview(slide)
    _check_brightfield(overview)
    return _find(overview, MIN_CELL_COVER, MIN_PIECE_MM2)


def find_patch_tissue(slide: Slide) -> Tissue:
    """A lone patch's tissue. No piece is too small, and a cell that the edge cuts off is judged by what is left."""
    overview = read_overview(slide)
    return _find(overview, MIN_CELL_COVER * overview.share_inside, 0)


def _find(overview: Overview, min_cover: float | np.ndarray, min_piece_mm2: float) -> Tissue:
    glass = glass_color(overview)
    colors = measure_colors(overview, glass)
    ink = find_ink(overview.texture, colors)
    he_cover, other_cover = (_cover(pixels * ~ink.bare) for pixels in (colors.he, colors.immunostain))
    if ink.discolored.any():
        cover = _cover(np.where(ink.discolored, colors.marked, colors.he * ~ink.bare))
        other_cover -= _INKED_DOUBT * _cover(colors.immunostain * ink.discolored)
    else:
        cover = he_cover
    is_other_stain = (
        other_cover[other_cover > 0.4].sum() > he_cover.sum() and _pieces(other_cover, min_cover, min_piece_mm2).any()
    )
    mask = _pieces(cover, min_cover, min_piece_mm2)
    # Lumens count as tissue, and the glass in a cell at the edge does not.
    share = np.where(ndimage.binary_erosion(mask), 1, cover) * mask
    near = np.argwhere(count_around(mask, 1))
    is_discolored = sum_by_cell(ink.bare | ink.discolored) > 0
    obscured = obscured_cells(mask, overview.texture, colors)
    return Tissue(mask, share, bool(is_other_stain), glass, is_discolored, near, overview.pixels(*near.T), obscured)


def _cover(pixels_by_block: np.ndarray) -> np.ndarray:
    return sum_by_cell(pixels_by_block) / np.float32(OVERVIEW_CELL_PX**2)


def _pieces(cover: np.ndarray, min_cover: float | np.ndarray, min_piece_mm2: float) -> np.ndarray:
    pieces, _ = ndimage.label(cover >= min_cover, np.ones((3, 3)))
    areas_mm2 = np.bincount(pieces.ravel(), cover.ravel()) * CELL_MM2
    return (pieces > 0) & (areas_mm2 >= min_piece_mm2)[pieces]


def _check_brightfield(overview: Overview) -> None:
    sample = overview.sample
    low, high = sample.min(0), sample.max(0)
    is_scanned = low < GLASS - 1
    if is_scanned.mean() > 0.2 and 2 * np.count_nonzero(high[is_scanned] < 60) > is_scanned.sum():
        raise SlideError("The slide is not a brightfield color image: its background is dark, as in fluorescence.")
    mid_tones = high[(high > 80) & (high < 190)]
    # Blank glass can be dim and gray as well, but it is all of one level.
    if (high - low).max() <= 2 and len(mid_tones) >= 20 and mid_tones.std() > _MIN_GRAY_SPREAD:
        raise SlideError("The slide is not a brightfield color image: it is grayscale.")

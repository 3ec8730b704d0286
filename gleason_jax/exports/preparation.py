"""Glass, tissue and stain inside a graph, judged from each image as `gleason_jax.slides` judges them from a slide.

A network that was trained to see only tissue misses tumor beside glass, so an export cannot leave these steps out.
The limits are those of `slides`. Its steps that follow connected areas have no ONNX form, so ink is told by hue alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gleason_jax.common.vocabulary import CELL_MM2
from gleason_jax.exports.graph import Tensor, by_channel, joined
from gleason_jax.slides import glass as limits
from gleason_jax.slides.colors import FAINTEST, is_he
from gleason_jax.slides.overview import OVERVIEW_CELL_PX
from gleason_jax.slides.stain import MAX_GAIN, MIN_TISSUE_DENSITY, Density
from gleason_jax.slides.tiles import GLASS
from gleason_jax.slides.tissue import MIN_CELL_COVER, MIN_PIECE_MM2

_BLOCK_PX = 4
_BLOCKS_A_CELL = OVERVIEW_CELL_PX // _BLOCK_PX
# Within a block of bare glass, green varies by less than this share of itself.
_EVEN_SPAN = 0.05


@dataclass(frozen=True)
class SlideColors:
    """What a slide's overview gave, to be used in place of each image's own."""

    glass: tuple[int, ...]
    stain_density: Density


@dataclass(frozen=True)
class Prepared:
    # With white glass and, if the model has a stain target, that stain.
    pixels: Tensor
    # `[n, 1, rows, columns]`: 1 for the cells that hold tissue.
    tissue: Tensor


def prepare(pixels: Tensor, cell_px: int, stain_target: Density | None, colors: SlideColors | None) -> Prepared:
    """Takes levels from 0 to 255, in whole cells."""
    pixels = _without_black_fill(pixels)
    overview = pixels.block_mean(cell_px // OVERVIEW_CELL_PX)
    glass = pixels.graph.tensor(by_channel(colors.glass)) if colors else _glass_color(overview)
    tissue = _tissue_cells(overview, glass)
    if not stain_target:
        return Prepared(_whitened(pixels, glass), tissue)
    density = by_channel(colors.stain_density) if colors else _stain_density(overview, glass, tissue)
    gain = (by_channel(stain_target) / pixels.graph.tensor(density).then("Max", 1e-6)).then("Max", 1 / MAX_GAIN)
    stained = GLASS * (-_density(pixels, glass) * gain.then("Min", MAX_GAIN)).then("Exp")
    return Prepared(stained.then("Round"), tissue)


def in_whole_cells(pixels: Tensor, size: Tensor, cell_px: int) -> tuple[Tensor, Tensor]:
    """The pixels with glass added below and to the right, and their new size."""
    padded = (size + [cell_px - 1]) / [cell_px] * [cell_px]  # noqa: RUF005
    return pixels.then("Pad", joined([[0] * 6, padded - size], 0), GLASS), padded


def has_he_hues(absorbed: Tensor) -> Tensor:
    """`[n, 1, h, w]`, from the levels of each color that are absorbed."""
    colors: list[Any] = [absorbed.part(color, color + 1, 1) for color in range(3)]
    return absorbed.graph.tensor(is_he(*colors))


def _without_black_fill(pixels: Tensor) -> Tensor:
    """OpenSlide gives black beyond a slide and where nothing was scanned. Resampling smears its edge."""
    is_black = ~(pixels.max(1) > 0).max_around(2)
    return pixels.then("Max", GLASS * is_black.max_around(4))


def _glass_color(overview: Tensor) -> Tensor:
    """`[n, 3, 1, 1]`: the even color that borders on the tissue and that the tissue does not outshine, or white."""
    green, colors = overview.part(1, 2, 1), overview.block_mean(_BLOCK_PX)
    is_even = -(-green).block_max(_BLOCK_PX) > (1 - _EVEN_SPAN) * green.block_max(_BLOCK_PX)
    is_tissue = (~is_even).sum_around(1) >= 6
    beside, luma = is_even & is_tissue.max_around(2), _mixed(colors, limits.LUMA)
    is_white = colors.min(1) >= limits.UNSCANNED_WHITE
    highlights, is_inner = _highlights(overview, is_tissue, is_white)
    is_bright = luma >= _quantile(highlights, is_inner, 0.75) - limits.OVERSHOOT
    candidates = beside & ~is_white & is_bright & (_mixed(colors, limits.PINKNESS) <= limits.MOST_PINK_TINT)
    is_typical = abs(luma - _quantile(luma, candidates, 0.8)) <= limits.GLASS_VARIES
    glass = _quantile(colors, candidates & is_typical, 0.5).then("Max", 1)

    whites, shows_in_gaps = _count(beside & is_white), abs(highlights - _mixed(glass, limits.LUMA)) <= limits.GAPS_VARY
    yields_to_white = (whites > _count(candidates)) & (10 * _count(is_inner & shows_in_gaps) <= _count(is_inner))
    area = _count(is_even & (abs(colors - glass).max(1) <= limits.GLASS_VARIES))
    least_area = (whites >= limits.MIN_BLOCKS).choose(limits.MIN_PINK_RIM, limits.MIN_PINK_SHARE) * _count(~is_even)
    is_secretion = (_mixed(glass, limits.PINKNESS) >= limits.PINK_TINT) & (area < least_area)
    return ((_count(candidates) >= limits.MIN_BLOCKS) & ~yields_to_white & ~is_secretion).choose(glass, GLASS)


def _highlights(overview: Tensor, is_tissue: Tensor, is_white: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's brightest spot, and which cells lie in the tissue and away from white that may be unscanned."""
    spots = _mixed(overview, limits.LUMA).block_mean(2).block_max(OVERVIEW_CELL_PX // 2)
    near_white = (is_white.block_mean(_BLOCKS_A_CELL) >= 1).max_around(1)
    return spots, (is_tissue.block_mean(_BLOCKS_A_CELL) > 0.85) & ~near_white


def _tissue_cells(overview: Tensor, glass: Tensor) -> Tensor:
    absorbed = GLASS - _whitened(overview, glass)
    darkness = _mixed(absorbed, limits.LUMA)
    is_dark = FAINTEST * darkness > darkness.block_max(OVERVIEW_CELL_PX).enlarged(OVERVIEW_CELL_PX)
    cover = (has_he_hues(absorbed) & is_dark).block_mean(OVERVIEW_CELL_PX)
    is_covered = cover >= MIN_CELL_COVER
    # A piece may go on beyond the image, so all that lies there counts as covered.
    area_around = 9 - (1 - is_covered * cover).sum_around(1)
    is_large = is_covered & (area_around >= MIN_PIECE_MM2 / CELL_MM2)
    return is_covered & is_large.max_around(1)


def _whitened(pixels: Tensor, glass: Tensor) -> Tensor:
    """In the whole numbers of `slides.stain`: gains are in 256ths, rounded up."""
    return (pixels.then("Min", glass) * ((GLASS * 256 / glass).then("Ceil") / 256)).then("Floor")


def _stain_density(overview: Tensor, glass: Tensor, tissue: Tensor) -> Tensor:
    density = _density(overview, glass)
    is_stained = (density.part(1, 2, 1) > MIN_TISSUE_DENSITY) & tissue.enlarged(OVERVIEW_CELL_PX)
    return (density * is_stained).sum(2, 3) / _count(is_stained).then("Max", 1)


def _density(pixels: Tensor, glass: Tensor) -> Tensor:
    return ((glass + 1) / (pixels + 1)).then("Log").then("Relu")


def _mixed(colors: Tensor, weights: Any) -> Tensor:
    return (colors * by_channel(weights)).sum(1)


def _count(is_set: Tensor) -> Tensor:
    return is_set.sum(2, 3)


def _quantile(levels: Tensor, counts: Tensor, share: float) -> Tensor:
    """Of each image's and channel's `levels` that `counts` marks, to a whole level. Zero if it marks none."""
    at_or_below = (levels.reshape(0, 0, -1, 1) < np.arange(GLASS) + 0.5) & counts.reshape(0, 0, -1, 1)
    return (at_or_below.sum(2) < share * _count(counts)).sum(3)

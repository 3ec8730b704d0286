"""What a reader process does with a slide. Nothing here imports JAX."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gleason_jax.slides.cells import count_blurred, read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.picture import tissue_picture
from gleason_jax.slides.reading import check_resolution
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.stain import Density
from gleason_jax.slides.tissue import find_tissue


@dataclass(frozen=True, eq=False)
class Survey:
    """A slide as its overview shows it."""

    mpp: tuple[float, float]
    is_other_stain: bool
    # `[rows, columns]`: how much of each cell counts as tissue; zero where it is not to be graded.
    tissue_share: np.ndarray
    area_mm2: float
    obscured_cells: np.ndarray
    stain_density: Density
    stain_table: np.ndarray | None
    picture: bytes | None
    qupath_origin_px: tuple[int, int]


def survey_slide(
    request: SlideRequest, mpp: float, stain_target: Density | None, on_tile: Callable[[], None]
) -> Survey:
    """Opens a slide and finds its tissue and stain, for a model of this pixel size and stain target."""
    with open_slide(request.path, request.fallback_mpp, request.mpp, on_tile) as slide:
        check_resolution(slide, mpp)
        tissue = find_tissue(slide)
    picture = tissue_picture(tissue) if tissue.mask.any() else None
    table = tissue.stain_table(stain_target)
    return Survey(
        slide.mpp,
        tissue.is_other_stain,
        tissue.share,
        tissue.area_mm2,
        tissue.obscured_cells,
        tissue.stain_density,
        table,
        picture,
        slide.qupath_origin_px,
    )


def read_chunk(
    request: SlideRequest,
    cells: np.ndarray,
    graded: int,
    mpp: float,
    stain_table: np.ndarray | None,
    on_tile: Callable[[], None],
) -> tuple[np.ndarray, int]:
    """Opens a slide and gives the cells' pixels, and how many of the first `graded` are blurred."""
    with open_slide(request.path, request.fallback_mpp, request.mpp, on_tile) as slide:
        pixels = read_cells(slide, cells, mpp, stain_table)
    return pixels, count_blurred(pixels[:graded])

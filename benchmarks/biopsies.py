"""Synthetic biopsies for timing a cohort."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from gleason_jax.common.errors import UsageError
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.synthetic import STANDARD_AREA_MM2, write_synthetic_biopsy
from gleason_jax.slides.tissue import find_tissue

DISTINCT_SLIDES = 8
_MPP = 0.5
_TEXTURE_SIDE_CELLS = 8


def generate_biopsies(
    folder: Path, count: int, area_mm2: float = STANDARD_AREA_MM2, texture: Image.Image | None = None
) -> list[Path]:
    """Drawing one takes far longer than grading it, so all but the first few are copies. Each is graded anew."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"synthetic_{number}.tiff" for number in range(count)]
    drawn = range(min(count, DISTINCT_SLIDES))
    list(
        map_ahead(
            lambda seed: write_synthetic_biopsy(paths[seed], area_mm2, seed, _MPP, texture=texture),
            drawn,
            usable_cores(),
        )
    )
    for number in range(len(drawn), count):
        shutil.copyfile(paths[number % len(drawn)], paths[number])
    return paths


def real_texture(request: SlideRequest) -> Image.Image:
    """A square mosaic of the slide's fullest cells, which costs as much to decode and survey as its tissue does."""
    with open_slide(request.path, request.fallback_mpp, request.mpp) as slide:
        tissue = find_tissue(slide)
        if not tissue.mask.any():
            raise UsageError(f"{request.path} has no tissue.")
        fullest = tissue.cells[np.argsort(-tissue.share[tissue.mask], kind="stable")]
        pixels = read_cells(slide, np.resize(fullest, (_TEXTURE_SIDE_CELLS**2, 2)), _MPP, None)
    return Image.fromarray(np.vstack([np.hstack(list(row)) for row in np.split(pixels, _TEXTURE_SIDE_CELLS)]))

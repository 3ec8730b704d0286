"""The pixels that a network gets. Training and grading both read them here."""

import numpy as np

from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tissue import Tissue
from gleason_jax.stain import Density, normalize
from gleason_jax.vocabulary import CELL_UM


def read_cells(slide: Slide, tissue: Tissue, cells: np.ndarray, mpp: float, stain_target: Density | None) -> np.ndarray:
    """uint8 `[n, s, s, 3]` for the `n` (row, column) of `cells`."""
    cell_px = round(CELL_UM / mpp)
    pixels = read_squares(slide, mpp, cells[:, ::-1] * cell_px, cell_px)
    if stain_target:
        normalize(pixels, tissue.stain_table(stain_target))
    return pixels

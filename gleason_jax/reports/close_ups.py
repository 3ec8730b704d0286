"""The most suspicious places of a slide, and their pictures."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from gleason_jax.common.locations import Location
from gleason_jax.common.vocabulary import CELL_UM, NON_TUMOR, WINDOW_CELLS
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide

CLOSE_UP_UM = WINDOW_CELLS * CELL_UM


def most_suspicious(cells: np.ndarray, probabilities: np.ndarray, classes: np.ndarray, count: int) -> list[int]:
    """Cells whose close-ups do not overlap: the surest of each pattern, highest first, and then the surest left."""
    doubt, is_free = probabilities[:, NON_TUMOR], np.ones(len(cells), bool)
    wanted = [classes == pattern for pattern in sorted(set(classes.tolist()) - {NON_TUMOR}, reverse=True)]
    chosen: list[int] = []
    for among in (*wanted, *[np.True_] * count):
        if len(chosen) < count and (candidates := np.flatnonzero(among & is_free)).size:
            chosen.append(int(candidates[doubt[candidates].argmin()]))
            is_free &= np.abs(cells - cells[chosen[-1]]).max(1) >= WINDOW_CELLS
    return chosen


def read_close_ups(
    path: Location, mpp: tuple[float, float], cells: np.ndarray, on_tile: Callable[[], None]
) -> list[bytes]:
    """JPEG at 1 µm/px, in the slide's own colors. It runs in a reader process."""
    with open_slide(path, mpp=mpp[0], on_tile=on_tile) as slide:
        corners = cells[:, ::-1] * CELL_UM - (CLOSE_UP_UM - CELL_UM) // 2
        squares = read_squares(Slide(slide.levels, mpp), 1, corners, CLOSE_UP_UM)
    files = [io.BytesIO() for _ in squares]
    for square, file in zip(squares, files, strict=True):
        Image.fromarray(square).save(file, "JPEG", quality=85)
    return [file.getvalue() for file in files]

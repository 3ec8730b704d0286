"""The places of a slide that are most worth a look, and their pictures."""

import io
import string
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from gleason_jax.common.errors import DamagedSlideError
from gleason_jax.common.locations import Location
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, NON_TUMOR, WINDOW_CELLS
from gleason_jax.grading.evidence import touching_groups
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.reports.cell_reasons import likeliest_classes, reason_for
from gleason_jax.reports.viewer_data import cells_box
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Mpp, Slide

CLOSE_UP_UM = WINDOW_CELLS * CELL_UM
# A cell that is all tissue shows more than a slightly surer one that is mostly glass.
_FULL_CELL_BONUS = 0.15


@dataclass(frozen=True)
class CloseUp:
    letter: str
    # The row and column of the cell in its middle, and its own box in level-0 pixels.
    cell: tuple[int, int]
    box: list[float]
    label: str
    probabilities: dict[str, float]
    reason: str
    file: str


def plan_close_ups(heatmap: Heatmap, thresholds: Thresholds, count: int, stem: str) -> list[CloseUp]:
    cells, probabilities = heatmap.cell_positions, heatmap.cell_probabilities
    classes = cell_classes(probabilities, thresholds)
    likeliest = likeliest_classes(probabilities, classes)
    chosen = choose_cells(cells, probabilities, classes, heatmap.cell_tissue_shares, count)
    return [
        CloseUp(
            letter,
            tuple(cells[n].tolist()),
            cells_box(heatmap, cells[[n]], (WINDOW_CELLS - 1) / 2),
            CLASSES[classes[n]],
            dict(zip(CLASSES, probabilities[n].tolist(), strict=True)),
            reason_for(classes[n], likeliest[n], thresholds),
            "{}-{}-{}.jpg".format(stem, *cells[n]),
        )
        for letter, n in zip(string.ascii_uppercase, chosen, strict=False)
    ]


def choose_cells(
    cells: np.ndarray, probabilities: np.ndarray, classes: np.ndarray, tissue_shares: np.ndarray, count: int
) -> list[int]:
    """The surest cell of each pattern, highest first; then of each tumor region still unseen, largest first; then the
    surest tumor left, or what is nearest to it. Only the patterns' close-ups may overlap, since none may be missing."""
    is_tumor = classes != NON_TUMOR
    score = np.where(is_tumor, 1 + probabilities[np.arange(len(cells)), classes], 1 - probabilities[:, NON_TUMOR])
    score += _FULL_CELL_BONUS * is_tumor * tissue_shares
    patterns = np.unique(classes[is_tumor])[::-1][:count]
    chosen = [int(np.where(classes == pattern, score, -1).argmax()) for pattern in patterns]
    regions = np.zeros(len(cells), int)
    regions[is_tumor] = touching_groups(cells[is_tumor])
    is_free = np.all([np.ones(len(cells), bool), *(_is_apart(cells, n) for n in chosen)], axis=0)
    while len(chosen) < count and is_free.any():
        is_unseen = is_free & is_tumor & ~np.isin(regions, regions[chosen])
        among = is_unseen & (regions == np.bincount(regions[is_unseen]).argmax()) if is_unseen.any() else is_free
        chosen.append(int(np.where(among, score, -1).argmax()))
        is_free &= _is_apart(cells, chosen[-1])
    return chosen


def _is_apart(cells: np.ndarray, other: int) -> np.ndarray:
    return np.abs(cells - cells[other]).max(1) >= WINDOW_CELLS


def read_close_ups(
    path: Location, mpp: Mpp, cells: list[tuple[int, int]], on_tile: Callable[[], None]
) -> tuple[list[bytes | None], str]:
    """JPEG at 1 µm/px in the slide's own colors, or `None` with the damage that was met. It runs in a reader."""
    pictures, damage = list[bytes | None](), ""
    with open_slide(path, mpp=mpp[0], on_tile=on_tile) as slide:
        for corner in np.array(cells)[:, None, ::-1] * CELL_UM - (CLOSE_UP_UM - CELL_UM) // 2:
            try:
                (square,) = read_squares(Slide(slide.levels, mpp), 1, corner, CLOSE_UP_UM)
            except DamagedSlideError as error:
                pictures.append(None)
                damage = str(error)
            else:
                Image.fromarray(square).save(file := io.BytesIO(), "JPEG", quality=85)
                pictures.append(file.getvalue())
    return pictures, damage

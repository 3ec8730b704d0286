"""The places on a slide that its flags name, so that a page can go to them."""

import re

import numpy as np

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import SlideResult
from gleason_jax.slides.slide import Mpp

_PLACE = re.compile(r"(x (\d+), y (\d+))")
_SHOWN_UM = 6 * CELL_UM


def split_at_places(reason: str, mpp: Mpp | None) -> list[tuple[str, list[float] | None]]:
    """A flag's reason in runs of text. One that names a place has a box around it, in level-0 pixels."""
    if not mpp:
        return [(reason, None)]
    size, runs = np.divide(_SHOWN_UM, mpp), list[tuple[str, list[float] | None]]()
    *parts, last = _PLACE.split(reason)
    for before, name, x, y in np.reshape(parts, (-1, 4)).tolist():
        runs += [(before, None), (name, [*((int(x), int(y)) - size / 2).tolist(), *size.tolist()])]
    return [*runs, (last, None)]


def with_flagged_cells(result: SlideResult, heatmap: Heatmap) -> np.ndarray:
    """The heatmap's mask, and the cells that flags name: what ink hides was never graded."""
    mask = heatmap.mask
    for _, x, y in _PLACE.findall(" ".join(result.flags.values())):
        column, row = np.floor_divide((int(x), int(y)), heatmap.pitch_px).astype(int)
        mask[row : row + 1, column : column + 1] = True
    return mask

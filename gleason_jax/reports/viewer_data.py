"""What the viewer is told of a result. A box is x, y, width and height in level-0 pixels."""

import base64
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

from gleason_jax.common.vocabulary import CELL_UM, CLASSES, NON_TUMOR
from gleason_jax.grading.evidence import suspicious_cells, touching_groups
from gleason_jax.grading.flags import SUSPICIOUS_CELLS
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.reports.cell_reasons import likeliest_classes, reason_for
from gleason_jax.slides.picture import picture_box

_NO_CELL = 255
_MOST_LABELLED_PIECES = 30
# 1.5 mm across a screen still shows glands.
_STOP_CELLS = 12


def viewer_data(result: SlideResult, heatmap: Heatmap | None) -> dict[str, Any]:
    """`box` is that of the tissue's picture, and `stops` are the places that "Next tumor" goes to."""
    if heatmap is None or not heatmap.mask.any():
        return {"mpp": result.mpp, "labels": []}
    rows, columns = picture_box(heatmap.mask)
    corner, last = (rows.start, columns.start), (rows.stop - 1, columns.stop - 1)
    data = {
        "mpp": result.mpp or np.divide(CELL_UM, heatmap.pitch_px).tolist(),
        "box": cells_box(heatmap, np.array([corner, last])),
        "labels": [
            {"box": piece.box_px, "text": f"piece {number}"}
            for number, piece in enumerate(result.pieces, start=1)
            if 1 < len(result.pieces) <= _MOST_LABELLED_PIECES
        ],
    }
    if not result.thresholds:
        return data
    cells, probabilities = heatmap.cell_positions, heatmap.cell_probabilities
    classes, suspicious = cell_classes(probabilities, result.thresholds), outlined_cells(result, heatmap)
    calls = np.full((rows.stop - rows.start, columns.stop - columns.start), _NO_CELL)
    calls[heatmap.mask[rows, columns]] = classes * len(CLASSES) + likeliest_classes(probabilities, classes)
    return data | {
        "cells": {
            "origin_px": data["box"][:2],
            "pitch_px": heatmap.pitch_px,
            "counts": calls.shape[::-1],
            # A byte for each place of the grid, which is also the index of its reason, and four for each graded cell.
            "calls": _base64(calls),
            "reasons": _reasons(result.thresholds),
            "percents": _base64(whole_percents(probabilities)),
            "suspicious": (cells[suspicious] - corner)[:, ::-1].tolist(),
        },
        "stops": _stops(heatmap, classes, (classes != NON_TUMOR) | suspicious, SUSPICIOUS_CELLS in result.flags),
    }


def cells_box(heatmap: Heatmap, cells: np.ndarray, margin: float = 0) -> list[float]:
    """The box around these rows and columns, with a margin in cells."""
    corner, size = cells.min(0)[::-1] - margin, np.ptp(cells, axis=0)[::-1] + 1 + 2 * margin
    return [*(corner * heatmap.pitch_px + heatmap.origin_px).tolist(), *(size * heatmap.pitch_px).tolist()]


def outlined_cells(result: SlideResult, heatmap: Heatmap) -> np.ndarray:
    """Which graded cells are outlined as suspicious. Only a non-tumor slide has any."""
    if SUSPICIOUS_CELLS not in result.flags or not result.thresholds:
        return np.zeros(np.count_nonzero(heatmap.mask), bool)
    return suspicious_cells(heatmap.cell_probabilities, result.thresholds, heatmap.cell_positions)


def whole_percents(probabilities: np.ndarray) -> np.ndarray:
    """0 stands for under 1%, and 100 for over 99%."""
    percents = 100 * probabilities.astype(float)
    return np.select([percents < 1, percents > 99], [0, 100], percents.round())


def _reasons(thresholds: Thresholds) -> list[str]:
    pairs = itertools.product(range(len(CLASSES)), repeat=2)
    return [reason_for(called, likeliest, thresholds) for called, likeliest in pairs]


def _base64(values: np.ndarray) -> str:
    return base64.b64encode(values.astype(np.uint8).tobytes()).decode()


def _stops(heatmap: Heatmap, classes: np.ndarray, chosen: np.ndarray, is_doubted: bool) -> list[dict[str, Any]]:
    """Each group of chosen cells that touch: the highest pattern first, and then the largest."""
    if not chosen.any():
        return []
    cells, classes, stops = heatmap.cell_positions[chosen], classes[chosen], []
    regions = [own for (own,) in ndimage.value_indices(touching_groups(cells)).values()]
    regions.sort(key=lambda own: (-classes[own].max(), -len(own)))
    for number, region in enumerate(regions, start=1):
        parts = list(_screenfuls(cells, region))
        for count, part in enumerate(parts, start=1):
            text = f"{'Suspicious' if is_doubted else 'Tumor'} region {number} of {len(regions)}"
            text += f", part {count} of {len(parts)}" * (len(parts) > 1)
            found = reversed(list(zip(CLASSES, np.bincount(classes[part]).tolist(), strict=False)))
            text += f". Cells: {', '.join(f'{amount} {label}' for label, amount in found if amount)}."
            # A lone cell is shown with its surroundings.
            margin = max(0.5, (5 - np.ptp(cells[part], axis=0).max()) / 2)
            stops.append({"box": cells_box(heatmap, cells[part], margin), "text": text})
    return stops


def _screenfuls(cells: np.ndarray, members: np.ndarray) -> Iterator[np.ndarray]:
    """Cuts a region across its length into equal parts, until each is small enough to see its glands."""
    spans = np.ptp(cells[members], axis=0) + 1
    if spans.max() <= _STOP_CELLS:
        yield members
        return
    along = cells[members, spans.argmax()]
    parts = (along - along.min()) * -(-spans.max() // _STOP_CELLS) // spans.max()
    for part in np.unique(parts):
        yield from _screenfuls(cells, members[parts == part])

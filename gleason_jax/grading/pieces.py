"""Each connected piece of tissue, graded alone and measured along its length."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from gleason_jax.common.vocabulary import CELL_MM2, CELL_UM, NON_TUMOR
from gleason_jax.grading.evidence import touching_groups
from gleason_jax.grading.grade import Grading, grade_classes
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.svm import Svm
from gleason_jax.grading.thresholds import Thresholds

# A path along a grid zigzags, so its length is summed over chords of this many cells.
_CHORD_CELLS = 8


@dataclass(frozen=True)
class Piece:
    # x, y, width and height in level-0 pixels.
    box_px: tuple[int, int, int, int]
    tissue_mm2: float
    # The longest way through the piece, and the part of it that passes tumor, which is 0 for non-tumor.
    length_mm: float
    tumor_length_mm: float
    grading: Grading


def grade_pieces(heatmap: Heatmap, classes: np.ndarray, thresholds: Thresholds, svm: Svm | None) -> tuple[Piece, ...]:
    """From the top of the slide down. Cells that touch, at a corner too, are one piece."""
    cells, probabilities, groups = heatmap.cell_positions, heatmap.cell_probabilities, piece_cells(heatmap)
    distances, previous = _distances_from_ends(cells, heatmap.mask.shape, groups)
    is_tumor, shares = classes != NON_TUMOR, heatmap.cell_tissue_shares
    pieces = []
    for group in groups:
        path = [group[distances[group].argmax()]]
        while previous[path[-1]] >= 0:
            path.append(previous[path[-1]])
        chords = np.diff(cells[[*path[::_CHORD_CELLS], path[-1]]], axis=0)
        length_mm = float(np.hypot(*chords.T).sum() + 1) * CELL_UM / 1000
        steps = distances[group].astype(int)
        grading = grade_classes(probabilities[group], classes[group], cells[group], thresholds, svm)
        tumor_steps = len(np.unique(steps[is_tumor[group]])) if grading.is_tumor else 0
        corner, size = cells[group].min(0)[::-1], np.ptp(cells[group], axis=0)[::-1] + 1
        box = np.round([*(corner * heatmap.pitch_px + heatmap.origin_px), *(size * heatmap.pitch_px)]).astype(int)
        pieces.append(
            Piece(
                box_px=tuple(box.tolist()),
                tissue_mm2=float(shares[group].sum()) * CELL_MM2,
                length_mm=length_mm,
                tumor_length_mm=length_mm * tumor_steps / len(np.unique(steps)),
                grading=grading,
            )
        )
    return tuple(pieces)


def piece_cells(heatmap: Heatmap) -> list[np.ndarray]:
    """For each piece, its cells as indices into the heatmap's `cell_positions`."""
    return [own for (own,) in ndimage.value_indices(touching_groups(heatmap.cell_positions)).values()]


def _distances_from_ends(
    cells: np.ndarray, shape: tuple[int, ...], groups: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's distance through the tissue from one end of its piece, and the cell before it on that way."""
    index = np.full(np.add(shape, 2), -1, np.int32)
    index[tuple(cells.T + 1)] = np.arange(len(cells))
    offsets = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
    neighbors = index[tuple(np.moveaxis(cells[:, None] + offsets + 1, -1, 0))]
    starts, ways = np.nonzero(neighbors >= 0)
    edges = np.hypot(*offsets[ways].T), (starts.astype(np.int32), neighbors[starts, ways])
    graph = sparse.csr_array(edges, shape=(len(cells), len(cells)))
    # The cell farthest from any cell is an end.
    distances = dijkstra(graph, directed=False, indices=[group[0] for group in groups], min_only=True)
    ends = [group[distances[group].argmax()] for group in groups]
    return dijkstra(graph, directed=False, indices=ends, return_predecessors=True, min_only=True)[:2]

"""Which classes of a heatmap count. A stray cell never does, plenty of cells always do, and the SVM decides between.

Each piece of tissue is judged alone, so a small focus is not diluted by other cores, and a repeated section
adds no evidence.
"""

import itertools
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy import ndimage

from gleason_jax.common.vocabulary import GP4, GP5, NON_TUMOR
from gleason_jax.grading.features import features_at_shares
from gleason_jax.grading.svm import Svm
from gleason_jax.grading.thresholds import Thresholds, cell_classes

# Plenty is this many cells that touch, or this share: of the tissue for tumor, and of the tumor for a pattern.
PLENTY_CELLS = 8
PLENTY_SHARE = 0.10

_TOUCHING = np.ones((3, 3))
# The tumor's shares of (GP4 or GP5, GP5) at which the SVM is asked.
_RUNGS = np.array(
    list(itertools.combinations_with_replacement((1, 0.95, 0.75, 0.5, 0.25, 0.1, 0.07, 0.04, 0.02, 0.01, 0), 2))
)


class _Amount(IntEnum):
    STRAY = 0
    DOUBTFUL = 1
    PLENTY = 2


@dataclass(frozen=True)
class Evidence:
    """The most severe class that counts in any piece of tissue."""

    # Whatever the SVM says.
    certain: int
    # As the SVM decides.
    decided: int
    # If all but stray cells count.
    possible: int


def weigh_evidence(probabilities: np.ndarray, classes: np.ndarray, positions: np.ndarray, svm: Svm | None) -> Evidence:
    """Takes each cell's probabilities, class and (row, column). Without an SVM, all but stray cells count."""
    found = [(NON_TUMOR,) * 3]
    for (own,) in ndimage.value_indices(touching_groups(positions)).values():
        if np.count_nonzero(classes[own]) < 2:
            continue
        amounts = _amounts(classes[own], positions[own])
        certain, possible = _highest(amounts == _Amount.PLENTY), _highest(amounts != _Amount.STRAY)
        decided = possible
        if svm is not None and certain < possible:
            believed = _believed(svm, probabilities[own], np.minimum(classes[own], possible))
            decided = min(possible, _highest((amounts == _Amount.PLENTY) | believed))
        found.append((certain, decided, possible))
    return Evidence(*np.max(found, axis=0).tolist())


def suspicious_cells(probabilities: np.ndarray, thresholds: Thresholds, positions: np.ndarray) -> np.ndarray:
    """Which cells are called tumor, or are as likely tumor as not and touch another such cell."""
    is_tumor = cell_classes(probabilities, thresholds) != NON_TUMOR
    suspicious = is_tumor | (probabilities[:, NON_TUMOR] <= 0.5)
    groups = touching_groups(positions[suspicious])
    suspicious[suspicious] = np.bincount(groups)[groups] > 1
    return is_tumor | suspicious


def touching_groups(positions: np.ndarray) -> np.ndarray:
    """A number from 1 for each (row, column), shared by the cells that touch, at a corner too."""
    if not len(positions):
        return np.zeros(0, int)
    places = tuple((positions - positions.min(0)).T)
    grid = np.zeros(np.ptp(positions, axis=0) + 1, bool)
    grid[places] = True
    return ndimage.label(grid, _TOUCHING)[0][places]


def _amounts(classes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Of tumor, of GP4 or GP5, and of GP5."""
    tumor_cells = int(np.count_nonzero(classes))
    tumor = _amount(positions[classes != NON_TUMOR], len(classes))
    # A few cells are a large share of a crumb of tissue.
    if tumor_cells < PLENTY_CELLS:
        tumor = min(tumor, _Amount.DOUBTFUL)
    return np.array([tumor, *(_amount(positions[classes >= pattern], tumor_cells) for pattern in (GP4, GP5))])


def _amount(positions: np.ndarray, whole: int) -> _Amount:
    if len(positions) < 2:
        return _Amount.STRAY
    if len(positions) / whole >= PLENTY_SHARE:
        return _Amount.PLENTY
    largest = np.bincount(touching_groups(positions)).max()
    return _Amount.PLENTY if largest >= PLENTY_CELLS else _Amount.DOUBTFUL if largest > 1 else _Amount.STRAY


def _highest(counts: np.ndarray) -> int:
    """The class reached by an unbroken run of tumor, GP4 and GP5."""
    return int(np.cumprod(counts).sum())


def _believed(svm: Svm, probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether the SVM believes in tumor, in GP4 or GP5, and in GP5, for this tumor or for any milder mix of patterns.

    An RBF SVM can call worse tissue a lower grade. Worse patterns only add questions to this fixed list, so
    they cannot take a yes away.
    """
    tumor = classes[classes != NON_TUMOR]
    own_shares = np.array([np.mean(tumor >= GP4), np.mean(tumor == GP5)])
    high, gp5 = _RUNGS[(own_shares >= _RUNGS).all(1)].T
    by_group = svm.group_probabilities(features_at_shares(probabilities, classes, np.stack([high - gp5, gp5], axis=1)))
    non_tumor, gg1, gg2, gg3, gg4, gg5 = by_group.T
    # GP5 makes GG4 of a tumor that is mostly GP3, and GG5 of any other.
    with_gp5 = np.where(svm.keeps_gg5_apart & (high >= 0.5), gg5, gg4 + gg5)
    return np.any([non_tumor <= 0.5, gg2 + gg3 + gg4 + gg5 >= gg1, 2 * with_gp5 >= 1 - non_tumor], axis=1)

"""The whole second stage: from a slide's cell probabilities to its grade."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gleason_jax.grading.features import pattern_shares, slide_features
from gleason_jax.grading.isup import gleason_score, grade_group, grade_index
from gleason_jax.grading.svm import Svm
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.vocabulary import GRADES, NON_TUMOR


@dataclass(frozen=True)
class Grading:
    """`tumor_pct` is a share of the tissue cells; the patterns are shares of the tumor cells."""

    # The SVM's likeliest grade, or the ISUP rule's if the model has no SVM.
    grade: str
    # By grade; empty without an SVM.
    probabilities: dict[str, float]
    tumor_pct: float
    gp3_pct: float
    gp4_pct: float
    gp5_pct: float
    rule_grade: str
    # Such as "4+3"; empty if no cell is tumor.
    rule_score: str


def grade_cells(probabilities: np.ndarray, thresholds: Thresholds, svm: Svm | None) -> Grading:
    """`probabilities` is `[tissue cells, 4]`."""
    classes = cell_classes(probabilities, thresholds)
    shares = pattern_shares(classes)
    score = gleason_score(shares)
    rule_grade = GRADES[grade_index(grade_group(score))]
    by_grade: dict[str, float] = {}
    if svm is not None:
        (row,) = svm.probabilities(slide_features(probabilities, classes)[None])
        by_grade = dict(zip(GRADES, row.tolist(), strict=True))
    gp3_pct, gp4_pct, gp5_pct = (100 * shares).tolist()
    return Grading(
        grade=max(by_grade, key=by_grade.__getitem__, default=rule_grade),
        probabilities=by_grade,
        tumor_pct=100 * float(np.mean(classes != NON_TUMOR)),
        gp3_pct=gp3_pct,
        gp4_pct=gp4_pct,
        gp5_pct=gp5_pct,
        rule_grade=rule_grade,
        rule_score="+".join(map(str, score or ())),
    )


def likeliest_grades(slides: Sequence[np.ndarray], thresholds: Thresholds, svm: Svm | None) -> np.ndarray:
    """Only the grade of `grade_cells`, for many slides, as indices into `GRADES`."""
    if svm is None:
        return np.array([GRADES.index(grade_cells(cells, thresholds, None).grade) for cells in slides])
    features = [slide_features(cells, cell_classes(cells, thresholds)) for cells in slides]
    return svm.probabilities(np.array(features)).argmax(1)

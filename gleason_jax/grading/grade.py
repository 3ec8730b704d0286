"""The whole second stage: from cell probabilities to one score, with the grade and shares that belong to it."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gleason_jax.common.vocabulary import GP3, GRADES, NON_TUMOR
from gleason_jax.grading import isup
from gleason_jax.grading.evidence import Evidence, suspicious_cells, weigh_evidence
from gleason_jax.grading.features import pattern_shares, slide_features
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.svm import Svm
from gleason_jax.grading.thresholds import Thresholds, cell_classes

# Where the SVM favors another grade, the decided one leads it by this factor only, which reads as a close call.
_LEAST_LEAD = 1.1
_FIRST_PATTERN = 3
_PLAINEST_SCORES = dict(zip(GRADES, (None, (3, 3), (3, 4), (4, 3), (4, 4)), strict=True))


@dataclass(frozen=True)
class Grading:
    """`tumor_pct` is a share of the tissue cells; the patterns are shares of the tumor cells.

    The shares hold only what counts, so the ISUP rule on them gives the score, and non-tumor has none.
    """

    grade: str
    # By grade, and highest for `grade`; empty without an SVM.
    probabilities: dict[str, float]
    tumor_pct: float
    gp3_pct: float
    gp4_pct: float
    gp5_pct: float
    # What the same cells get without the SVM.
    rule_grade: str
    rule_score: str

    @property
    def is_tumor(self) -> bool:
        return self.grade != GRADES[0]

    @property
    def gleason_score(self) -> str:
        """Such as "4+3"; empty for non-tumor."""
        return _score_text(self._score)

    @property
    def grade_group(self) -> int:
        """1 to 5, or 0 for non-tumor."""
        return isup.grade_group(self._score)

    @property
    def _score(self) -> tuple[int, int] | None:
        score = isup.gleason_score(np.array([self.gp3_pct, self.gp4_pct, self.gp5_pct]) / 100)
        # A result stored by 0.2.0 can have a grade that its shares do not give.
        return score if _grade_of(score) == self.grade else _PLAINEST_SCORES[self.grade]


def grade_heatmap(heatmap: Heatmap, thresholds: Thresholds, svm: Svm | None) -> Grading:
    """The grading of all of a slide's tissue."""
    return grade_cells(heatmap.cell_probabilities, thresholds, svm, heatmap.cell_positions)


def grade_cells(
    probabilities: np.ndarray, thresholds: Thresholds, svm: Svm | None, positions: np.ndarray | None = None
) -> Grading:
    """Grades any set of cells: `[n, 4]` probabilities at `[n, 2]` rows and columns, or else in one row."""
    if positions is None:
        positions = np.argwhere(np.ones((1, len(probabilities))))
    return grade_classes(probabilities, cell_classes(probabilities, thresholds), positions, thresholds, svm)


def grade_classes(
    probabilities: np.ndarray, classes: np.ndarray, positions: np.ndarray, thresholds: Thresholds, svm: Svm | None
) -> Grading:
    """Grades cells with their `cell_classes`. A pattern that does not count is taken for the next lower that does."""
    evidence = weigh_evidence(probabilities, classes, positions, svm)
    decided, by_rule = (_counted(np.minimum(classes, highest)) for highest in (evidence.decided, evidence.possible))
    grading = replace(decided, rule_grade=by_rule.grade, rule_score=by_rule.gleason_score)
    if svm is None:
        return grading
    (by_grade,) = svm.probabilities(slide_features(probabilities, classes)[None])
    if grading.is_tumor:
        shown = np.minimum(classes, evidence.possible)
    else:
        suspicious = probabilities[suspicious_cells(probabilities, thresholds, positions)]
        shown = cell_classes(suspicious, replace(thresholds, non_tumor=1))
    by_grade *= np.isin(GRADES, _open_grades(grading, evidence, shown))
    return replace(grading, probabilities=_led_by(grading.grade, by_grade))


def combine_gradings(parts: Iterable[tuple[Grading, float]]) -> Grading:
    """The overall grading of cores or slides, each given with its tissue area: the ISUP rule on their pooled tumor.

    It has no probabilities, and can be lower than the highest part.
    """
    tissue, patterns = 0.0, np.zeros(3)
    for grading, area in parts:
        tissue += area
        if grading.is_tumor:
            patterns += np.array([grading.gp3_pct, grading.gp4_pct, grading.gp5_pct]) * grading.tumor_pct * area / 1e4
    tumor = float(patterns.sum())
    return _by_rule(tumor / (tissue or 1), patterns / (tumor or 1))


def highest_grading(gradings: Iterable[Grading]) -> Grading:
    """The one with the highest Grade Group, and among those with the highest score."""
    return max(gradings, key=lambda grading: (grading.grade_group, sum(grading._score or ()), grading.gleason_score))


def _counted(classes: np.ndarray) -> Grading:
    return _by_rule(float(np.mean(classes != NON_TUMOR)), pattern_shares(classes))


def _by_rule(tumor_share: float, shares: np.ndarray) -> Grading:
    # Rounded, so that the error of a sum cannot break a tie or move a share across 5%.
    percents = np.round(100 * shares, 9)
    score = isup.gleason_score(percents / 100)
    gp3_pct, gp4_pct, gp5_pct = percents.tolist()
    grade = _grade_of(score)
    return Grading(grade, {}, 100 * tumor_share, gp3_pct, gp4_pct, gp5_pct, grade, _score_text(score))


def _open_grades(grading: Grading, evidence: Evidence, classes: np.ndarray) -> list[str]:
    """The grades that may have a probability: those next to the decided one which these cells' patterns can form."""
    index = GRADES.index(grading.grade)
    near = GRADES[index - 1 : index + 2] if grading.is_tumor else GRADES
    patterns = (np.unique(classes[classes != NON_TUMOR]) + _FIRST_PATTERN - GP3).tolist()
    formed = {_grade_of((first, second)) for first, second in itertools.product(patterns, repeat=2)}
    doubted = [GRADES[0]] if evidence.certain == NON_TUMOR else []
    return [grading.grade, grading.rule_grade, *doubted, *formed.intersection(near)]


def _led_by(grade: str, by_grade: np.ndarray) -> dict[str, float]:
    index = GRADES.index(grade)
    by_grade[index] = max(by_grade[index], _LEAST_LEAD * np.delete(by_grade, index).max()) or 1
    return dict(zip(GRADES, (by_grade / by_grade.sum()).tolist(), strict=True))


def _grade_of(score: tuple[int, int] | None) -> str:
    return GRADES[isup.grade_index(isup.grade_group(score))]


def _score_text(score: tuple[int, int] | None) -> str:
    return "+".join(map(str, score or ()))

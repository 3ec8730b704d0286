"""Fitting the thresholds and the SVM to graded slides, each by 10-fold cross-validation over cases."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.svm import SVC

from gleason_jax.common.vocabulary import CLASSES, GRADES
from gleason_jax.grading.features import pattern_shares, slide_features
from gleason_jax.grading.grade import Grading, grade_cells
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.isup import grade_index
from gleason_jax.grading.svm import GG5, PAPER_GAMMA, PAPER_PENALTY, Svm, fit_svm
from gleason_jax.grading.thresholds import Thresholds, cell_classes

FOLDS = 10
MIN_SLIDES_A_GRADE = 5

_THRESHOLD_GRID = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_SVM_GRID = [(PAPER_PENALTY, PAPER_GAMMA), *itertools.product((10.0, 100.0), (1.0, 4.0))]

# For each fold, the numbers of the slides to fit on and of those held out.
_Splits = Sequence[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class GradedCells:
    """A slide's cell probabilities, from networks that never saw it, and its reference grade."""

    probabilities: np.ndarray
    grade_group: int
    case: str
    pattern_shares: tuple[float, ...] | None = None
    # Of the whole tissue, non-tumor included. Only a composite's are known.
    class_shares: tuple[float, ...] | None = None
    # Each cell's row and column. A composite's cells lie in one row.
    positions: np.ndarray | None = None
    # Whether a `grade_group` of 4 rules out 5, which "GG4-5" does not.
    is_group_exact: bool = False

    @classmethod
    def of_heatmap(
        cls, heatmap: Heatmap, grade_group: int, case: str, pattern_shares: tuple[float, ...] | None = None
    ) -> Self:
        """A real slide's cells, each in its place."""
        return cls(heatmap.cell_probabilities, grade_group, case, pattern_shares, positions=heatmap.cell_positions)

    def grading(self, thresholds: Thresholds, svm: Svm | None) -> Grading:
        """What this second stage makes of the slide."""
        return grade_cells(self.probabilities, thresholds, svm, self.positions)

    def agrees(self, thresholds: Thresholds, svm: Svm | None, gg5_apart: bool = False) -> bool:
        """Whether this second stage gives the slide its reference grade. GG4 and GG5 are one unless `gg5_apart`."""
        group = self.grading(thresholds, svm).grade_group
        if gg5_apart and self.has_exact_group:
            return group == self.grade_group
        return grade_index(group) == grade_index(self.grade_group)

    @property
    def has_exact_group(self) -> bool:
        return self.is_group_exact or self.grade_group != GG5 - 1


@dataclass(frozen=True)
class FittedStage:
    thresholds: Thresholds
    svm: Svm | None
    report: dict


def scarce_grades(slides: Sequence[GradedCells], needed: int) -> list[str]:
    counts = Counter(grade_index(slide.grade_group) for slide in slides)
    return [name for index, name in enumerate(GRADES) if counts[index] < needed]


def can_keep_gg5_apart(slides: Sequence[GradedCells]) -> bool:
    """Whether there are enough real slides of GG4 and of GG5 to fit each by itself."""
    counts = Counter(slide.grade_group for slide in slides if slide.has_exact_group and not slide.class_shares)
    return min(counts[GG5 - 1], counts[GG5]) >= FOLDS


def split_by_case(cases: Sequence[str]) -> _Splits:
    """Ten folds that keep each case whole, or none if there are fewer cases."""
    if len(set(cases)) < FOLDS:
        return []
    return list(GroupKFold(FOLDS, shuffle=True, random_state=0).split(cases, groups=cases))


def fit_second_stage(slides: Sequence[GradedCells], start: Thresholds | None = None) -> FittedStage:
    """Thresholds, and an SVM if every grade is there: it could give no probability to a grade that it has not seen.

    If the slides `can_keep_gg5_apart`, both are fitted to six grades, and slides graded "GG4-5" are left out.
    """
    if gg5_apart := can_keep_gg5_apart(slides):
        slides = [slide for slide in slides if slide.has_exact_group]
    grades = np.array([grade_index(slide.grade_group) for slide in slides], int)
    report: dict = {"slides": dict(zip(GRADES, np.bincount(grades, minlength=len(GRADES)).tolist(), strict=True))}
    cases = [slide.case for slide in slides]
    splits = split_by_case(cases)
    thresholds = fit_thresholds(slides, start or Thresholds())
    if scarce_grades(slides, MIN_SLIDES_A_GRADE):
        return FittedStage(thresholds, None, report)
    if gg5_apart:
        grades = np.array([slide.grade_group for slide in slides])
    features = np.array([slide_features(s.probabilities, cell_classes(s.probabilities, thresholds)) for s in slides])
    penalty, gamma = _choose_svm(features, grades, cases, splits) if splits else _SVM_GRID[0]

    def fit(rows: np.ndarray) -> Svm | None:
        # The sigmoids need two slides of each grade.
        is_enough = np.bincount(grades[rows], minlength=len(GRADES) + gg5_apart).min() > 1
        return fit_svm(features[rows], grades[rows], penalty, gamma) if is_enough else None

    if splits:
        tested = [(slides[number], svm) for fitted, held in splits for svm in [fit(fitted)] for number in held]
        for name, apart in [("agreement", False), ("grade_group_agreement", True)][: 1 + gg5_apart]:
            hits = [slide.agrees(thresholds, svm, apart) for slide, svm in tested]
            report[f"cross_validated_{name}"] = round(float(np.mean(hits)), 4)
    return FittedStage(thresholds, fit(np.arange(len(slides))), report | {"penalty": penalty, "gamma": gamma})


def _choose_svm(features: np.ndarray, grades: np.ndarray, cases: Sequence[str], splits: _Splits) -> tuple[float, float]:
    """The penalty and gamma: the paper's, unless others are clearly better on held-out cases."""
    errors = np.array(
        [cross_val_predict(SVC(C=c, gamma=g), features, grades, cv=splits) != grades for c, g in _SVM_GRID]
    )
    best = int(errors.mean(1).argmin())
    return _SVM_GRID[best if _is_clear_gain(errors[0].astype(float) - errors[best], cases) else 0]


def fit_thresholds(
    slides: Sequence[GradedCells], start: Thresholds, svm: Svm | None = None, fixed: Collection[str] = ()
) -> Thresholds:
    """Fits one threshold at a time for use with `svm`, but for those named in `fixed`.

    Each takes the allowed value nearest to that of `start`, unless another helps held-out cases.
    """
    if not (splits := split_by_case([slide.case for slide in slides])):
        return start
    thresholds, gg5_apart = start, can_keep_gg5_apart(slides)
    for name in (field.name for field in fields(Thresholds) if field.name not in fixed):
        first = getattr(start, name)
        # Sorted so that a tie goes to the value nearest the start.
        grid = sorted({first, *_THRESHOLD_GRID}, key=lambda value: abs(value - first))
        if name == "non_tumor":
            grid = _best_at_finding_tumor(slides, grid, svm)
        thresholds = replace(thresholds, **{name: grid[0]})
        tried = [replace(thresholds, **{name: value}) for value in grid]
        errors = np.array([[_error(slide, one, svm, gg5_apart) for slide in slides] for one in tried])
        gains = np.zeros(len(slides))
        for fitted, held in splits:
            gains[held] = errors[0, held] - errors[errors[:, fitted].mean(1).argmin(), held]
        if _is_clear_gain(gains, [slide.case for slide in slides]):
            thresholds = replace(thresholds, **{name: grid[errors.mean(1).argmin()]})
    return thresholds


def _best_at_finding_tumor(slides: Sequence[GradedCells], grid: list[float], svm: Svm | None) -> list[float]:
    """The values of `non_tumor` that tell real tumor slides from real benign ones best, if there are enough of both.

    Outlines take in benign tissue too, so matching their area alone would call benign slides tumor.
    """
    real = [slide for slide in slides if not slide.class_shares]
    kinds = [slide for slide in real if slide.grade_group], [slide for slide in real if not slide.grade_group]
    if min(map(len, kinds)) < MIN_SLIDES_A_GRADE:
        return grid

    def called_tumor(kind: list[GradedCells], value: float) -> float:
        return float(np.mean([slide.grading(Thresholds(non_tumor=value), svm).is_tumor for slide in kind]))

    merits = np.array([called_tumor(kinds[0], value) - called_tumor(kinds[1], value) for value in grid])
    return list(itertools.compress(grid, np.isclose(merits, merits.max())))


def _error(slide: GradedCells, thresholds: Thresholds, svm: Svm | None, gg5_apart: bool) -> float:
    """In 0..1: how far off the shares are where they are known, else whether the grade is missed."""
    classes = cell_classes(slide.probabilities, thresholds)
    if slide.class_shares:
        return float(np.abs(np.bincount(classes, minlength=len(CLASSES)) / len(classes) - slide.class_shares).sum() / 2)
    shares = pattern_shares(classes)
    if slide.pattern_shares:
        return float(np.abs(shares - slide.pattern_shares).sum() / 2) if shares.any() else 1.0
    return float(not slide.agrees(thresholds, svm, gg5_apart))


def _is_clear_gain(gains: np.ndarray, cases: Sequence[str]) -> bool:
    """Above one standard error, in which a case counts once however many slides it has."""
    by_case = np.bincount(np.unique(cases, return_inverse=True)[1], gains)
    return bool(by_case.mean() > by_case.std() / np.sqrt(len(by_case)))

"""Fitting the thresholds and the SVM to graded slides, each by 10-fold cross-validation over cases."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.svm import SVC

from gleason_jax.grading.features import pattern_shares, slide_features
from gleason_jax.grading.isup import gleason_score, grade_group, grade_index
from gleason_jax.grading.svm import PAPER_GAMMA, PAPER_PENALTY, Svm, fit_svm
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.vocabulary import CLASSES, GRADES

FOLDS = 10
MIN_SLIDES_A_GRADE = 5

_THRESHOLD_GRID = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_SVM_GRID = [(PAPER_PENALTY, PAPER_GAMMA), *itertools.product((10.0, 100.0), (1.0, 4.0))]


@dataclass(frozen=True, eq=False)
class GradedCells:
    """A slide's cell probabilities, from networks that never saw it, and its reference grade."""

    probabilities: np.ndarray
    grade_group: int
    case: str
    pattern_shares: tuple[float, ...] | None = None
    # Of the whole tissue, non-tumor included. Only a composite's are known.
    class_shares: tuple[float, ...] | None = None


@dataclass(frozen=True)
class SecondStage:
    thresholds: Thresholds
    svm: Svm | None
    report: dict


def scarce_grades(slides: Sequence[GradedCells], needed: int) -> list[str]:
    counts = Counter(grade_index(slide.grade_group) for slide in slides)
    return [name for index, name in enumerate(GRADES) if counts[index] < needed]


def fit_second_stage(slides: Sequence[GradedCells]) -> SecondStage:
    """An SVM can never give a grade that it has not seen, so it is fitted only if every grade is there."""
    grades = np.array([grade_index(slide.grade_group) for slide in slides], int)
    report: dict = {"slides": dict(zip(GRADES, np.bincount(grades, minlength=len(GRADES)).tolist(), strict=True))}
    cases = [slide.case for slide in slides]
    splits = (
        list(GroupKFold(FOLDS, shuffle=True, random_state=0).split(cases, groups=cases))
        if len(set(cases)) >= FOLDS
        else []
    )
    thresholds = _fit_thresholds(slides, splits) if splits else Thresholds()
    if scarce_grades(slides, MIN_SLIDES_A_GRADE):
        return SecondStage(thresholds, None, report)
    features = np.array([slide_features(s.probabilities, cell_classes(s.probabilities, thresholds)) for s in slides])
    choice = 0
    if splits:
        errors = np.array(
            [cross_val_predict(SVC(C=c, gamma=g), features, grades, cv=splits) != grades for c, g in _SVM_GRID]
        )
        choice = int(errors.mean(1).argmin())
        choice = choice if _is_clear_gain(errors[0].astype(float) - errors[choice], cases) else 0
        report["cross_validated_agreement"] = round(1 - errors[choice].mean(), 4)
    penalty, gamma = _SVM_GRID[choice]
    return SecondStage(
        thresholds, fit_svm(features, grades, penalty, gamma), report | {"penalty": penalty, "gamma": gamma}
    )


def _fit_thresholds(slides: Sequence[GradedCells], splits: Sequence[tuple[np.ndarray, np.ndarray]]) -> Thresholds:
    """One threshold at a time. It leaves the paper's value only if choosing it helps on held-out cases."""
    thresholds = Thresholds()
    for name in (field.name for field in fields(Thresholds)):
        paper = getattr(thresholds, name)
        # Sorted so that a tie goes to the value nearest the paper's.
        grid = sorted({paper, *_THRESHOLD_GRID}, key=lambda value: abs(value - paper))
        errors = np.array([[_error(slide, replace(thresholds, **{name: value})) for slide in slides] for value in grid])
        gains = np.zeros(len(slides))
        for fitted, held in splits:
            gains[held] = errors[0, held] - errors[errors[:, fitted].mean(1).argmin(), held]
        if _is_clear_gain(gains, [slide.case for slide in slides]):
            thresholds = replace(thresholds, **{name: grid[errors.mean(1).argmin()]})
    return thresholds


def _error(slide: GradedCells, thresholds: Thresholds) -> float:
    """In 0..1: how far off the shares are where they are known, else whether the ISUP rule misses the grade.

    The rule comes last because one false cell spoils a benign slide for it, which favors calling too little tumor.
    """
    classes = cell_classes(slide.probabilities, thresholds)
    if slide.class_shares:
        return float(np.abs(np.bincount(classes, minlength=len(CLASSES)) / len(classes) - slide.class_shares).sum() / 2)
    shares = pattern_shares(classes)
    if slide.pattern_shares:
        return float(np.abs(shares - slide.pattern_shares).sum() / 2) if shares.any() else 1.0
    return float(grade_index(grade_group(gleason_score(shares))) != grade_index(slide.grade_group))


def _is_clear_gain(gains: np.ndarray, cases: Sequence[str]) -> bool:
    """Above one standard error, in which a case counts once however many slides it has."""
    by_case = np.bincount(np.unique(cases, return_inverse=True)[1], gains)
    return bool(by_case.mean() > by_case.std() / np.sqrt(len(by_case)))

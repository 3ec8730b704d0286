"""Refitting a model's second stage alone, to another lab's slide grades."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.fitting import FittedStage, GradedCells, fit_second_stage, fit_thresholds, scarce_grades
from gleason_jax.grading.isup import grade_index
from gleason_jax.models.folder import save_model
from gleason_jax.models.model import Model
from gleason_jax.training import checks
from gleason_jax.training.calibration_slides import CalibrationSlides, check_slides, undetermined_thresholds
from gleason_jax.training.comparison import CROSS_VALIDATION, TEST, compare_grades, describe
from gleason_jax.training.data.source import TRAIN
from gleason_jax.training.lineage import calibrated_on, derived_notice
from gleason_jax.training.workspace import OnProgress, Workspace

_PARTS = 5
# For a new SVM. With fewer, cross-validation would leave too few to fit one on, and so could not judge it.
_SLIDES_A_GRADE = 10


def check_start(model: Model, workspace: Workspace) -> None:
    """Refuses what would fail only after all slides were read."""
    if workspace.has_model:
        raise UsageError(f"{workspace.out} already holds a model. Choose another --out.")
    model.check_trained()


def recalibrate(model: Model, slides: CalibrationSlides, workspace: Workspace) -> tuple[Model, dict[str, Any]]:
    """Saves `model`'s networks with a second stage fitted to the train split. Also gives the two models' comparison.

    Where a grade is scarce, the SVM is kept and only thresholds are fitted. File names can identify patients and
    models get shared, so neither result holds any.
    """
    check_slides(model, slides.sources, slides.fingerprints, slides.left_out)
    cells, is_training = slides.with_cases(), np.array([source.split == TRAIN for source in slides.sources])
    seen = {one.case for one, found in zip(cells, slides.fingerprints, strict=True) if model.settings.has_seen(found)}
    is_unseen, training = np.array([one.case not in seen for one in cells]), list(compress(cells, is_training))
    scarce = scarce_grades(training, _SLIDES_A_GRADE)
    has_test, stage = (is_unseen & ~is_training).any(), _fit(model, training, scarce)
    before = _grades(cells, FittedStage(model.settings.thresholds, model.svm, {}))
    after, report = _grades(cells, stage), stage.report | {"left_out": len(slides.left_out)}
    if scarce or not has_test:
        after[is_training] = _cross_validated(model, training, scarce, workspace.on_progress)
        report["cross_validated_agreement"] = _agreement(training, after[is_training])
    report["agreement_before"] = _agreement(training, before[is_training])
    result = _with_stage(model, replace(stage, report=report), list(compress(slides.fingerprints, is_training)))
    result = result.with_settings(name=workspace.out.resolve().name, context=slides.context)
    problems = checks.second_stage_problems(report, np.bincount(after[is_training], minlength=len(GRADES)).tolist())
    save_model(result := checks.accepted(result, problems, workspace), workspace.out)

    candidates = ~is_training | ~has_test
    left_out = {f"of cases that {model.settings.name} has seen": int(np.sum(candidates & ~is_unseen))}
    comparison = describe(model, result, TEST if has_test else CROSS_VALIDATION, left_out)
    if (scored := candidates & is_unseen).any():
        sources, cases = list(compress(slides.sources, scored)), [one.case for one in compress(cells, scored)]
        comparison |= compare_grades(sources, cases, np.stack([before, after], axis=1)[scored])
    return result, comparison


def _fit(model: Model, slides: Sequence[GradedCells], scarce: list[str]) -> FittedStage:
    if not scarce:
        return fit_second_stage(slides)
    groups = [slide.grade_group for slide in slides]
    thresholds = fit_thresholds(slides, model.settings.thresholds, model.svm, undetermined_thresholds(groups))
    counts = np.bincount(list(map(grade_index, groups)), minlength=len(GRADES)).tolist()
    return FittedStage(
        thresholds, model.svm, {"slides": dict(zip(GRADES, counts, strict=True)), "scarce_grades": scarce}
    )


def _cross_validated(
    model: Model, slides: Sequence[GradedCells], scarce: list[str], on_progress: OnProgress
) -> np.ndarray:
    """Each slide's grade from a second stage in which its case had no part, not even in choosing thresholds."""
    cases, called = [slide.case for slide in slides], np.zeros(len(slides), int)
    splits = GroupKFold(_PARTS, shuffle=True, random_state=0).split(cases, groups=cases)
    for done, (fitted, held) in enumerate(splits, start=1):
        stage = _fit(model, [slides[number] for number in fitted], scarce)
        called[held] = _grades([slides[number] for number in held], stage)
        on_progress("Cross-validation", done, _PARTS)
    return called


def _with_stage(model: Model, stage: FittedStage, fingerprints: Sequence[str]) -> Model:
    notice = derived_notice(model.settings, f"Recalibrated on {len(fingerprints)} slides")
    result = calibrated_on(model, fingerprints).with_settings(thresholds=stage.thresholds, notice=notice)
    report = stage.report | {"real_slides": len(fingerprints), "composites": 0}
    result = replace(result.with_provenance({"second_stage": report, "parent": model.label}), svm=stage.svm)
    return checks.with_gaps(result, set(checks.PATTERNS) - checks.patterns_of(model))


def _grades(slides: Sequence[GradedCells], stage: FittedStage) -> np.ndarray:
    return np.array([grade_index(slide.grading(stage.thresholds, stage.svm).grade_group) for slide in slides])


def _agreement(slides: Sequence[GradedCells], called: np.ndarray) -> float:
    return round(float(np.mean(called == [grade_index(slide.grade_group) for slide in slides])), 4)

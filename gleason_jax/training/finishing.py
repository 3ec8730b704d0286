"""From trained networks to a whole model: its default context, thresholds, SVM and held-out figures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gleason_jax.grading.fitting import FOLDS, GradedCells, fit_second_stage, scarce_grades
from gleason_jax.models.model import Model
from gleason_jax.slides.stain import stain_traits
from gleason_jax.training.composites import make_composites
from gleason_jax.training.data.cases import case_numbers
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.held_out import HeldOut, cell_scores, compare_contexts, hold_out, sample_windows
from gleason_jax.training.lineage import calibrated_on
from gleason_jax.training.workspace import OnProgress

DEFAULT_COMPOSITES = 1500
_WINDOW_SAMPLE_CELLS = 3000

# Networks, and images that they never saw.
Fold = tuple[Model, Sequence[StoredImage]]


def finish_model(
    model: Model,
    folds: Sequence[Fold],
    composites: int | None,
    seed: int,
    on_progress: OnProgress,
    on_held_out: Callable[[Model, Sequence[HeldOut]], None] = lambda _model, _held_out: None,
) -> Model:
    held_out: list[HeldOut] = []
    samples = []
    total = sum(len(images) for _, images in folds)
    for fold, (networks, images) in enumerate(folds):
        own = []
        for one in hold_out(networks, "tissue", images, fold):
            own.append(one)
            on_progress("Held-out heatmaps", len(held_out) + len(own), total)
        held_out += own
        samples.append(sample_windows(networks, _scorable(own), _WINDOW_SAMPLE_CELLS // len(folds)))
    if not held_out:
        return model
    context, comparison = compare_contexts(*(np.concatenate(column) for column in zip(*samples, strict=True)))
    if context == "window":
        held_out = [
            one for fold, (networks, images) in enumerate(folds) for one in hold_out(networks, context, images, fold)
        ]
    on_progress("Second stage", 0, 1)
    on_held_out(model := model.with_settings(context=context), held_out)
    model = with_second_stage(model, held_out, composites, seed)
    on_progress("Second stage", 1, 1)
    return model.with_provenance({"held_out_cells": score_cells(held_out), "contexts": comparison})


def with_second_stage(model: Model, held_out: Sequence[HeldOut], composites: int | None, seed: int) -> Model:
    """Fits thresholds and SVM to held-out slides and to composites, which by default only fill in for scarce grades.

    A model that has inherited a second stage keeps it if a grade is scarce even so.
    """
    cases = list(map(str, case_numbers([one.image for one in held_out])))
    slides = _graded_slides(held_out, cases)
    if composites is None:
        composites = DEFAULT_COMPOSITES if scarce_grades(slides, FOLDS) else 0
    made = make_composites(held_out, cases, composites, seed)
    present: Any = model.settings.provenance.get("second_stage", {})
    if "inherited_from" in present and scarce_grades(slides + made, FOLDS):
        return model
    stage = fit_second_stage(slides + made, model.settings.thresholds)
    report = {**stage.report, "real_slides": len(slides), "composites": len(made)}
    model = calibrated_on(model, [one.image.fingerprint for one in held_out])
    return replace(
        model.with_settings(thresholds=stage.thresholds).with_provenance({"second_stage": report}), svm=stage.svm
    )


def with_stain_range(model: Model, images: Sequence[StoredImage], parent: Model | None) -> Model:
    """Records the range of stains of the training slides and of `parent`'s, for the flag on unusual stains."""
    known: Any = parent and parent.settings.provenance.get("stain_range")
    traits = [*(known or ()), *(stain_traits(density) for image in images if (density := image.stain_density))]
    if not traits:
        return model
    return model.with_provenance({"stain_range": np.round([np.min(traits, 0), np.max(traits, 0)], 3).tolist()})


def score_cells(held_out: Sequence[HeldOut]) -> dict[str, float | None]:
    scored = _scorable(held_out)
    return cell_scores(
        np.concatenate([one.labels for one in scored]), np.concatenate([one.probabilities for one in scored])
    )


def _scorable(held_out: Sequence[HeldOut]) -> Sequence[HeldOut]:
    """Patches without a case may share a patient with other folds, so they count only if nothing else does."""
    return [one for one in held_out if one.image.source.case or not one.image.source.is_patch] or held_out


def _graded_slides(held_out: Sequence[HeldOut], cases: Sequence[str]) -> list[GradedCells]:
    return [
        GradedCells(
            one.probabilities,
            source.grade_group,
            case,
            source.pattern_shares,
            positions=one.positions,
            is_group_exact=not source.is_4_or_5,
        )
        for one, case in zip(held_out, cases, strict=True)
        if (source := one.image.source).grade_group is not None and not source.is_patch
    ]

"""Refitting a model's second stage alone, to another lab's slide grades."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import fingerprint
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.fitting import FOLDS, MIN_SLIDES_A_GRADE, GradedCells, fit_second_stage, scarce_grades
from gleason_jax.grading.isup import grade_index
from gleason_jax.grading.metrics import share
from gleason_jax.inference.engine import Engine
from gleason_jax.models.folder import save_model
from gleason_jax.models.model import Model
from gleason_jax.pipeline.heatmaps import map_slides
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.tables import name_key
from gleason_jax.training import checks
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import TRAIN, DataOptions, Source
from gleason_jax.training.lineage import calibrated_on, derived_notice
from gleason_jax.training.workspace import Workspace


def recalibrate(
    model: Model, data: Sequence[Path], workspace: Workspace, options: DataOptions = DataOptions()
) -> tuple[Model, dict[str, str]]:
    """Saves `model`'s networks with new thresholds and a new SVM, fitted to the graded slides of the train split.

    Also returns the slides that could not be graded, each with its reason. File names can identify
    patients and models get shared, so the model holds only their number.
    """
    if workspace.has_model:
        raise UsageError(f"{workspace.out} already holds a model. Choose another --out.")
    model.check_trained()
    sources = [s for s in find_sources(data, options) if s.grade_group is not None and s.split == TRAIN]
    _check_enough([GradedCells(np.empty(0), s.grade_group or 0, _case(s)) for s in sources if not s.is_other_stain])
    seen = set(model.settings.trained_on)
    if known := [source.image for source in sources if fingerprint(source.image) in seen]:
        raise UsageError(
            f"The networks were trained on {len(known)} of these slides, such as {known[0]}. Leave those out."
        )
    requests = [SlideRequest(source.image, options.mpp, source.mpp, source.stain) for source in sources]
    slides, left_out, used = [], {}, []
    for source, mapped in zip(sources, map_slides(Engine(model), requests), strict=True):
        if heatmap := mapped.heatmap:
            slides.append(
                GradedCells.of_heatmap(heatmap, source.grade_group or 0, _case(source), source.pattern_shares)
            )
            used.append(fingerprint(source.image))
        else:
            left_out[str(source.image)] = mapped.message
        workspace.on_progress("Heatmaps", len(slides) + len(left_out), len(sources))
    _check_enough(slides, f" {len(left_out)} could not be graded: {list(left_out.items())[:3]}")
    stage = fit_second_stage(slides)
    before = [slide.agrees(model.settings.thresholds, model.svm) for slide in slides]
    report = {
        **stage.report,
        "real_slides": len(slides),
        "composites": 0,
        "agreement_before": round(share(np.array(before)), 4),
        "left_out": len(left_out),
    }
    result = calibrated_on(model, used).with_settings(
        name=workspace.out.resolve().name,
        thresholds=stage.thresholds,
        notice=derived_notice(model.settings, f"Recalibrated on {len(slides)} slides"),
    )
    result = replace(result.with_provenance({"second_stage": report, "parent": model.label}), svm=stage.svm)
    called = [grade_index(slide.grading(stage.thresholds, stage.svm).grade_group) for slide in slides]
    problems = checks.second_stage_problems(report, np.bincount(called, minlength=len(GRADES)).tolist())
    result = checks.with_gaps(result, set(checks.PATTERNS) - checks.patterns_of(model))
    save_model(result := checks.accepted(result, problems, workspace), workspace.out)
    return result, left_out


def _case(source: Source) -> str:
    return name_key(source.case or fingerprint(source.image))


def _check_enough(slides: Sequence[GradedCells], remark: str = "") -> None:
    if scarce := scarce_grades(slides, MIN_SLIDES_A_GRADE):
        raise UsageError(
            f"Each grade needs {MIN_SLIDES_A_GRADE} slides; there are fewer of {', '.join(scarce)}.{remark}"
        )
    if len({slide.case for slide in slides}) < FOLDS:
        raise UsageError(f"The slides must come from at least {FOLDS} cases.{remark}")

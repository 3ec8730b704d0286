"""From a slide's heatmap to its whole result: grade, pieces, cores, flags and overlay."""

from dataclasses import replace
from pathlib import Path

from gleason_jax.grading.cores import grade_cores
from gleason_jax.grading.grade import grade_heatmap
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import grade_pieces
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.models.model import Model
from gleason_jax.reports.overlay import draw_overlay
from gleason_jax.runs.flags import quality_flags
from gleason_jax.runs.results import FinishedSlide, SlideResult


def apply_second_stage(model: Model, result: SlideResult, heatmap: Heatmap, picture: bytes | None) -> FinishedSlide:
    """The `graded_result`, with its overlay."""
    result = graded_result(model, result, heatmap)
    assert result.grading
    caption = f"{ascii(Path(result.slide).name)[1:-1][-50:]}, model {model.label}"
    classes = cell_classes(heatmap.cell_probabilities, model.settings.thresholds)
    return FinishedSlide(result, {"overlay": draw_overlay(picture, heatmap.mask, classes, result.grading, caption)})


def graded_result(model: Model, result: SlideResult, heatmap: Heatmap) -> SlideResult:
    """Fills in all that the model's second stage says of the heatmap."""
    thresholds = model.settings.thresholds
    grading = grade_heatmap(heatmap, thresholds, model.svm)
    pieces = grade_pieces(heatmap, thresholds, model.svm)
    return replace(
        result,
        model=model.label,
        thresholds=thresholds,
        notice=model.settings.notice,
        grading=grading,
        pieces=pieces,
        cores=grade_cores(heatmap, pieces, thresholds, model.svm, result.stated_cores),
        seen_in_training=model.settings.has_seen(result.fingerprint) if result.fingerprint else None,
        flags=quality_flags(grading, heatmap, result.quality, model.settings),
    )

"""From a slide's heatmap to its whole result: grade, pieces, flags and overlay."""

from dataclasses import replace
from pathlib import Path

from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import grade_pieces
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.models.model import Model
from gleason_jax.reports.overlay import draw_overlay
from gleason_jax.runs.flags import quality_flags
from gleason_jax.runs.results import FinishedSlide, SlideResult


def apply_second_stage(model: Model, result: SlideResult, heatmap: Heatmap, picture: bytes | None) -> FinishedSlide:
    thresholds, probabilities = model.settings.thresholds, heatmap.cell_probabilities
    grading = grade_cells(probabilities, thresholds, model.svm)
    result = replace(
        result,
        model=model.label,
        thresholds=thresholds,
        notice=model.settings.notice,
        grading=grading,
        pieces=grade_pieces(heatmap, thresholds, model.svm),
        flags=quality_flags(grading, heatmap, result.quality, model.settings),
    )
    caption = f"{ascii(Path(result.slide).name)[1:-1][-50:]}, model {model.label}"
    overlay = draw_overlay(picture, heatmap.mask, cell_classes(probabilities, thresholds), grading, caption)
    return FinishedSlide(result, {"overlay": overlay})

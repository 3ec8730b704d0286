"""From a slide's heatmap to the result and the files that are stored for it. Nothing here imports JAX."""

from collections.abc import Callable
from dataclasses import replace

from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import Location, Url, locate
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.second_stage import SecondStage
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.models.model import Model
from gleason_jax.results.overlay import draw_overlay
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.slides.changes import unchanged
from gleason_jax.slides.identity import file_content, identify


def with_overlay(stage: SecondStage, result: SlideResult, heatmap: Heatmap, picture: bytes | None) -> FinishedSlide:
    """Grades the heatmap, and draws it over the slide's tissue `picture`."""
    classes = cell_classes(heatmap.cell_probabilities, stage.thresholds)
    result = stage.graded(result, heatmap, classes)
    assert result.grading
    caption = f"{ascii(locate(result.slide).name)[1:-1][-50:]}, model {stage.label}"
    return FinishedSlide(result, {"overlay": draw_overlay(picture, heatmap.mask, classes, result.grading, caption)})


def finish_slide(
    stage: SecondStage,
    path: Location,
    result: SlideResult,
    heatmap: Heatmap | None,
    picture: bytes | None,
    _on_tile: Callable[[], None] | None = None,
) -> FinishedSlide:
    """Hashes the slide at `path`, and if it has a heatmap, grades it and encodes all its files."""
    result = _with_hashes(result, path)
    if not (heatmap and picture):
        return FinishedSlide(result)
    graded = with_overlay(stage, result, heatmap, picture)
    return replace(graded, contents={"heatmap": heatmap.as_npz(), "tissue_picture": picture, **graded.contents})


def noting_if_seen(model: Model, finished: FinishedSlide) -> FinishedSlide:
    """Records whether the model was trained or calibrated on a graded slide."""
    if not ((result := finished.result).grading and result.fingerprint):
        return finished
    return replace(finished, result=replace(result, seen_in_training=model.settings.has_seen(result.fingerprint)))


def _with_hashes(result: SlideResult, path: Location) -> SlideResult:
    """Both or neither: a slide of a stated other stain need not even exist."""
    if isinstance(path, Url) and result.mpp:
        # A server fails more readily than a disk, and a grade without them could not be told from a training slide's.
        with unchanged(path):
            return replace(result, fingerprint=fingerprint(path), content=file_content(path))
    content, found = ("", "") if isinstance(path, Url) else identify(path)
    return replace(result, fingerprint=found, content=content)

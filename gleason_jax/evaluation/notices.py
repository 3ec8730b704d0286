"""What the models that gave some grades say of their own limits."""

from collections.abc import Iterable

from gleason_jax.common.locations import local_path
from gleason_jax.evaluation.study import Study
from gleason_jax.grading.result import SlideResult
from gleason_jax.models.model import Model
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.folders import RESULTS_MARKER


def model_notices(study: Study, model: Model, is_named: bool, results: Iterable[SlideResult] = ()) -> list[str]:
    """From the `results` at hand, from the results folder that holds the grades, or from `model` if it gave them."""
    labels = {slide.row["model"] for slide in study.slides}
    folder = local_path(study.slides[0].row.table).parent
    if any(labels) and (folder / RESULTS_MARKER).is_file():
        results = [row.result for row in ResultStore(folder).rows()]
    notices = {result.notice for result in results if result.model in labels}
    if model.label in labels or (is_named and "" in labels):
        notices.add(model.settings.notice)
    return sorted(notices - {""})

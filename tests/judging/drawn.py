"""Results folders from drawn heatmaps, which need no network."""

from dataclasses import replace

import numpy as np

from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import SlideResult
from gleason_jax.pipeline.finishing import with_overlay
from gleason_jax.results.planning import Planner
from gleason_jax.results.plans import Plan, Shard
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.identity import file_content
from tests.test_cores import BY_RULE, slide

FAILED = SlideResult("", "failed", BY_RULE.label, "tissue", "It is damaged.")
NO_TISSUE = replace(FAILED, status="no_tissue", message="", mpp=(1.0, 1.0))


def stored(folder, slides):
    """`slides` pairs each request with its heatmap, or with a result that has none."""
    requests, outcomes = zip(*slides, strict=True)
    store = ResultStore.create(folder)
    plan = Plan(BY_RULE.label, Planner(store).slides(requests, "", "tissue"))
    store.start(plan, Shard(), {})
    for planned, request, outcome in zip(plan.slides, requests, outcomes, strict=True):
        result, contents = outcome, {}
        if isinstance(outcome, Heatmap):
            ungraded = replace(slide(outcome), mpp=tuple(np.divide(128, outcome.pitch_px).tolist()))
            graded = with_overlay(BY_RULE.second_stage, ungraded, outcome, None)
            result, contents = graded.result, {"heatmap": outcome.as_npz(), **graded.contents}
        store.add(
            planned, planned.sources[0], FinishedSlide(replace(result, content=file_content(request.path)), contents)
        )
    store.write_tables()
    return folder

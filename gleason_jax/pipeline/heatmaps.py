"""Slides to heatmaps."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from gleason_jax.common.vocabulary import CELL_UM, CLASSES, Status
from gleason_jax.grading.familiarity import Familiarity
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import Quality
from gleason_jax.inference.engine import Engine
from gleason_jax.pipeline.chunks import Part
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.pipeline.opening import Advance, OpenedSlide, run_slides
from gleason_jax.slides.readers import DEFAULT_TIMEOUT
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.survey import Survey


@dataclass(frozen=True)
class MappedSlide:
    """`heatmap` and `quality` are set if `status` is "graded", and `survey` if the slide could be read."""

    request: SlideRequest
    status: Status
    message: str = ""
    survey: Survey | None = None
    heatmap: Heatmap | None = None
    quality: Quality | None = None
    # What `embed` makes in place of those two: a scratch file.
    features: Path | None = None

    @classmethod
    def of(cls, slide: OpenedSlide) -> Self:
        return cls(slide.request, slide.status, slide.message, slide.survey)


def map_slides(
    engine: Engine,
    requests: Iterable[SlideRequest],
    clock: StageClock | None = None,
    advance: Advance = lambda _slides: None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[MappedSlide]:
    """Yields each request's heatmap or failure, in order. `advance` is told each fraction of a slide that is done."""
    with closing(run_slides(engine, requests, clock or StageClock(), advance, timeout)) as slides:  # type: ignore[type-var]
        for slide, parts in slides:
            yield _mapped(slide, parts, engine.model.familiarity)


def _mapped(slide: OpenedSlide, parts: Iterable[Part[OpenedSlide]], familiarity: Familiarity | None) -> MappedSlide:
    share = slide.survey.tissue_share if slide.survey else np.zeros((0, 0))
    probabilities, unfamiliar_area = np.full((*share.shape, len(CLASSES)), np.nan, np.float32), 0.0
    for part in parts:
        part.enter(probabilities)
        if familiarity and part.outputs:
            unfamiliar_area += share[part.graded][familiarity.distances(part.outputs.textures) > 1].sum()
    if (result := MappedSlide.of(slide)).status != "graded" or not (survey := result.survey):
        return result
    heatmap = Heatmap(probabilities, (CELL_UM / survey.mpp[0], CELL_UM / survey.mpp[1]), tissue_share=share)
    blurred_share = sum(slide.blurred_cells) / sum(chunk.graded for chunk in slide.chunks)
    unfamiliar_share = float(unfamiliar_area / share.sum()) if familiarity else None
    return replace(result, heatmap=heatmap, quality=Quality(blurred_share, survey.stain_density, unfamiliar_share))

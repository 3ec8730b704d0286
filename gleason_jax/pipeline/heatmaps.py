"""Slides to heatmaps. Opening, reading and the network run at once, joined by short ordered queues."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from gleason_jax.common.errors import SlideError
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, Status
from gleason_jax.grading.familiarity import Familiarity
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import Quality
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import Chunk
from gleason_jax.pipeline.chunks import Part, reading_threads, run_chunks
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.slides.changes import unchanged
from gleason_jax.slides.readers import DEFAULT_TIMEOUT, Readers
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.survey import Survey, read_chunk, survey_slide


@dataclass(frozen=True)
class MappedSlide:
    """`heatmap` and `quality` are set if `status` is "graded", and `survey` if the slide could be read."""

    request: SlideRequest
    status: Status
    message: str = ""
    survey: Survey | None = None
    heatmap: Heatmap | None = None
    quality: Quality | None = None


@dataclass
class _Job:
    result: MappedSlide
    chunks: list[Chunk] = field(default_factory=list)
    # Gives a chunk's pixels and how many of its graded cells are blurred.
    read_chunk: Callable[[Chunk], tuple[np.ndarray, int]] | None = None
    # One number for each chunk, since threads read them at once.
    blurred_cells: list[int] = field(default_factory=list)
    # In whole cells of tissue.
    unfamiliar_area: float = 0.0

    def read(self, chunk: Chunk) -> np.ndarray | None:
        if not (self.read_chunk and self.result.heatmap):
            return None
        try:
            pixels, blurred = self.read_chunk(chunk)
        except SlideError as error:
            self.fail(str(error))
            return None
        self.blurred_cells.append(blurred)
        return pixels

    def fail(self, message: str) -> None:
        # Its other chunks may fail too, and the first cause is the one to tell.
        if self.result.status != "failed":
            self.result = MappedSlide(self.result.request, "failed", message)


def map_slides(
    engine: Engine,
    requests: Iterable[SlideRequest],
    clock: StageClock | None = None,
    advance: Callable[[float], None] = lambda _slides: None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[MappedSlide]:
    """Yields each request's heatmap or failure, in order. `advance` is told each fraction of a slide that is done."""
    clock, ahead = clock or StageClock(), reading_threads(engine)
    with closing(Readers(timeout)) as readers:
        jobs = clock.map_ahead("find tissue", lambda request: _open(engine, readers, request), requests, ahead)
        for part in run_chunks(engine, jobs, clock):
            _enter(part, engine.model.familiarity)
            advance(1 / max(1, len(part.image.chunks)))
            if part.is_last:
                yield _with_quality(part.image, engine.model.familiarity)


def _open(engine: Engine, readers: Readers, request: SlideRequest) -> _Job:
    if request.stain and not request.is_stated_he:
        return _Job(MappedSlide(request, "other_stain", f"The manifest gives the stain as {request.stain}, not H&E."))
    settings = engine.model.settings
    try:
        with unchanged(request.path) as stamp:
            survey = readers.call(survey_slide, request.absolute(), settings.mpp, settings.stain_target)
    except SlideError as error:
        return _Job(MappedSlide(request, "failed", str(error)))
    if survey.is_other_stain and not request.is_stated_he:
        message = "The colors are not those of H&E. If it is H&E, say so in a manifest's stain column."
        return _Job(MappedSlide(request, "other_stain", message, survey))
    if not (mask := survey.tissue_share > 0).any():
        return _Job(MappedSlide(request, "no_tissue", "No H&E-stained tissue was found.", survey))
    empty = np.full((*mask.shape, len(CLASSES)), np.nan, np.float32)
    heatmap = Heatmap(empty, (CELL_UM / survey.mpp[0], CELL_UM / survey.mpp[1]), tissue_share=survey.tissue_share)

    def read(chunk: Chunk) -> tuple[np.ndarray, int]:
        with unchanged(request.path, stamp):
            return readers.call(
                read_chunk, request.absolute(), chunk.cells, chunk.graded, settings.mpp, survey.stain_table
            )

    return _Job(MappedSlide(request, "graded", survey=survey, heatmap=heatmap), engine.plan(mask), read)


def _enter(part: Part[_Job], familiarity: Familiarity | None) -> None:
    job = part.image
    if (heatmap := job.result.heatmap) is None or part.outputs is None:
        return
    try:
        part.enter(heatmap.probabilities)
    except SlideError as error:
        job.fail(str(error))
    if familiarity and (survey := job.result.survey):
        job.unfamiliar_area += survey.tissue_share[part.graded][familiarity.distances(part.outputs.textures) > 1].sum()


def _with_quality(job: _Job, familiarity: Familiarity | None) -> MappedSlide:
    result, cells = job.result, sum(chunk.graded for chunk in job.chunks)
    if not (result.heatmap and result.survey):
        return result
    unfamiliar_share = float(job.unfamiliar_area / result.survey.tissue_share.sum()) if familiarity else None
    quality = Quality(sum(job.blurred_cells) / cells, result.survey.stain_density, unfamiliar_share)
    return replace(result, quality=quality)

"""Slides to heatmaps. Opening, reading and the network run at once, joined by short ordered queues."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from gleason_jax.common.errors import SlideError
from gleason_jax.common.threads import usable_cores
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, Status
from gleason_jax.grading.familiarity import Familiarity
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import Quality
from gleason_jax.inference.engine import CellOutputs, Engine
from gleason_jax.inference.plan import Chunk
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.slides.changes import Stamp, unchanged
from gleason_jax.slides.readers import DEFAULT_TIMEOUT, Readers
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.survey import Survey, read_chunk, survey_slide

_MAX_SLIDES_A_BATCH = 32
_READERS_A_DEVICE = 6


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
    stamp: Stamp | None = None
    blurred_cells: int = 0
    # In whole cells of tissue.
    unfamiliar_area: float = 0.0

    def fail(self, message: str) -> None:
        # Its other chunks may fail too, and the first cause is the one to tell.
        if self.result.status != "failed":
            self.result = MappedSlide(self.result.request, "failed", message)


@dataclass
class _Part:
    """One chunk of a slide. A slide without chunks is one empty part, which keeps its place in the order."""

    job: _Job
    index: int
    pixels: np.ndarray | None = None
    blurred_cells: int = 0
    outputs: CellOutputs | None = None

    @property
    def size(self) -> int:
        return 0 if self.pixels is None else len(self.pixels)


def map_slides(
    engine: Engine,
    requests: Iterable[SlideRequest],
    clock: StageClock | None = None,
    advance: Callable[[float], None] = lambda _slides: None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[MappedSlide]:
    """Yields each request's heatmap or failure, in order. `advance` is told each fraction of a slide that is done."""
    clock = clock or StageClock()
    ahead = max(1, min(usable_cores() // 2, _READERS_A_DEVICE * len(engine.devices)))
    with closing(Readers(timeout)) as readers:
        jobs = clock.map_ahead("find tissue", lambda request: _open(engine, readers, request), requests, ahead)
        unread = (_Part(job, index) for job in jobs for index in range(max(1, len(job.chunks))))
        parts = clock.map_ahead("read", lambda part: _read(engine, readers, part), unread, ahead)
        batches = _batches(parts, engine.shared_cells)
        for batch in clock.map_ahead("network", lambda batch: _infer(engine, batch), batches, engine.calls_at_once):
            for part in batch:
                _enter(part, engine.model.familiarity)
                advance(1 / max(1, len(part.job.chunks)))
                if part.index + 1 >= len(part.job.chunks):
                    yield _with_quality(part.job, engine.model.familiarity)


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
    return _Job(MappedSlide(request, "graded", survey=survey, heatmap=heatmap), engine.plan(mask), stamp)


def _read(engine: Engine, readers: Readers, part: _Part) -> _Part:
    result = part.job.result
    if result.heatmap and result.survey:
        chunk, reading = part.job.chunks[part.index], (engine.model.settings.mpp, result.survey.stain_table)
        try:
            with unchanged(result.request.path, part.job.stamp):
                part.pixels, part.blurred_cells = readers.call(
                    read_chunk, result.request.absolute(), chunk.cells, chunk.graded, *reading
                )
        except SlideError as error:
            part.job.fail(str(error))
    return part


def _batches(parts: Iterable[_Part], shared_cells: int) -> Iterator[list[_Part]]:
    batch: list[_Part] = []
    for part in parts:
        if batch and sum(other.size for other in batch) + part.size > shared_cells:
            yield batch
            batch = []
        batch.append(part)
        if part.size >= shared_cells or len(batch) == _MAX_SLIDES_A_BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


def _infer(engine: Engine, batch: list[_Part]) -> list[_Part]:
    read = [(part, part.job.chunks[part.index], part.pixels) for part in batch if part.pixels is not None]
    if read:
        parts, chunks, pixels = zip(*read, strict=True)
        for part, outputs in zip(parts, engine.outputs(chunks, pixels), strict=True):
            part.pixels, part.outputs = None, outputs
    return batch


def _enter(part: _Part, familiarity: Familiarity | None) -> None:
    job = part.job
    if (heatmap := job.result.heatmap) is None or part.outputs is None:
        return
    if not np.isfinite(part.outputs.logits).all():
        job.fail("The network's output is not finite; the model's weights are at fault.")
        return
    chunk = job.chunks[part.index]
    graded = tuple(chunk.cells[: chunk.graded].T)
    heatmap.probabilities[graded] = part.outputs.probabilities
    job.blurred_cells += part.blurred_cells
    if familiarity and (survey := job.result.survey):
        job.unfamiliar_area += survey.tissue_share[graded][familiarity.distances(part.outputs.textures) > 1].sum()


def _with_quality(job: _Job, familiarity: Familiarity | None) -> MappedSlide:
    result, cells = job.result, sum(chunk.graded for chunk in job.chunks)
    if not (result.heatmap and result.survey):
        return result
    unfamiliar_share = float(job.unfamiliar_area / result.survey.tissue_share.sum()) if familiarity else None
    return replace(result, quality=Quality(job.blurred_cells / cells, result.survey.stain_density, unfamiliar_share))

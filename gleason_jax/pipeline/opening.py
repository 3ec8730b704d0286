"""Slides through an engine. Opening, reading and the network run at once, joined by short ordered queues."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from gleason_jax.common.errors import SlideError
from gleason_jax.common.vocabulary import Status
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import Chunk
from gleason_jax.pipeline.chunks import Part, reading_threads, run_chunks
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.slides.changes import unchanged
from gleason_jax.slides.fetching_ahead import fetched_ahead
from gleason_jax.slides.readers import Readers
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.survey import Survey, read_chunk, survey_slide

# Told each fraction of a slide that is done.
Advance = Callable[[float], None]


@dataclass
class OpenedSlide:
    """`status` is "graded" while all is well with a slide that has tissue. `survey` is set unless it has failed."""

    request: SlideRequest
    status: Status
    message: str = ""
    survey: Survey | None = None
    chunks: list[Chunk] = field(default_factory=list)
    # Gives a chunk's pixels and how many of its graded cells are blurred.
    read_chunk: Callable[[Chunk], tuple[np.ndarray, int]] | None = None
    # One number for each chunk, since threads read them at once.
    blurred_cells: list[int] = field(default_factory=list)

    def read(self, chunk: Chunk) -> np.ndarray | None:
        if not (self.read_chunk and self.status == "graded"):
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
        if self.status != "failed":
            self.status, self.message, self.survey = "failed", message, None


def run_slides(
    engine: Engine, requests: Iterable[SlideRequest], clock: StageClock, advance: Advance, timeout: float
) -> Iterator[tuple[OpenedSlide, Iterator[Part[OpenedSlide]]]]:
    """Yields each slide in order, with those of its parts that have outputs.

    They must be taken before the next slide is, and only after them is the slide's status final.
    """
    requests = list(requests)
    with closing(Readers(timeout)) as readers:
        ahead = reading_threads(engine, (request.path for request in requests))
        opened = clock.map_ahead(
            "find tissue", lambda request: _open(engine, readers, request), fetched_ahead(requests), ahead
        )
        parts = run_chunks(engine, opened, clock, ahead)
        for first in parts:
            yield first.image, _sound_parts(first, parts, advance)


def _sound_parts(
    first: Part[OpenedSlide], later: Iterator[Part[OpenedSlide]], advance: Advance
) -> Iterator[Part[OpenedSlide]]:
    count = max(1, len(first.image.chunks))
    for part in itertools.chain([first], itertools.islice(later, count - 1)):
        try:
            if part.checked_outputs() is not None:
                yield part
        except SlideError as error:
            part.image.fail(str(error))
        advance(1 / count)


def _open(engine: Engine, readers: Readers, request: SlideRequest) -> OpenedSlide:
    if request.stain and not request.is_stated_he:
        return OpenedSlide(request, "other_stain", f"The manifest gives the stain as {request.stain}, not H&E.")
    settings = engine.model.settings
    try:
        with unchanged(request.path) as stamp:
            survey = readers.call(survey_slide, request.absolute(), settings.mpp, settings.stain_target)
    except SlideError as error:
        return OpenedSlide(request, "failed", str(error))
    if survey.is_other_stain and not request.is_stated_he:
        message = "The colors are not those of H&E. If it is H&E, say so in a manifest's stain column."
        return OpenedSlide(request, "other_stain", message, survey)
    if not (mask := survey.tissue_share > 0).any():
        return OpenedSlide(request, "no_tissue", "No H&E-stained tissue was found.", survey)

    def read(chunk: Chunk) -> tuple[np.ndarray, int]:
        with unchanged(request.path, stamp):
            return readers.call(
                read_chunk, request.absolute(), chunk.cells, chunk.graded, settings.mpp, survey.stain_table
            )

    return OpenedSlide(request, "graded", "", survey, engine.plan(mask), read)

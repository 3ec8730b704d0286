"""Slides to heatmaps. Opening, reading and the network run at once, joined by short ordered queues."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from gleason_jax.errors import SlideError
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import Chunk
from gleason_jax.runs.clock import StageClock
from gleason_jax.runs.inputs import SlideRequest
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import check_resolution
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tissue import Tissue, find_tissue
from gleason_jax.threads import map_ahead, usable_cores
from gleason_jax.vocabulary import CELL_UM, CLASSES, Status

_MAX_SLIDES_A_BATCH = 32


@dataclass
class MappedSlide:
    """`heatmap` is set if `status` is "graded", and `tissue` also if it is "no_tissue"."""

    request: SlideRequest
    status: Status = "graded"
    message: str = ""
    tissue: Tissue | None = None
    heatmap: Heatmap | None = None


@dataclass
class _Job:
    result: MappedSlide
    file: ExitStack = field(default_factory=ExitStack)
    slide: Slide | None = None
    chunks: list[Chunk] = field(default_factory=list)


@dataclass
class _Piece:
    """One chunk of a slide. A slide without chunks is one empty piece, which keeps its place in the order."""

    job: _Job
    index: int
    pixels: np.ndarray | None = None
    probabilities: np.ndarray | None = None

    @property
    def size(self) -> int:
        return 0 if self.pixels is None else len(self.pixels)


def map_slides(
    engine: Engine,
    requests: Iterable[SlideRequest],
    clock: StageClock | None = None,
    advance: Callable[[float], None] = lambda _slides: None,
) -> Iterator[MappedSlide]:
    """One result a request, in order. `advance` is told each fraction of a slide that is done."""
    clock = clock or StageClock()
    ahead = max(1, min(usable_cores() // 2, 6))
    jobs = map_ahead(clock.stage("find tissue")(lambda request: _open(engine, request)), requests, ahead)
    unread = (_Piece(job, index) for job in jobs for index in range(max(1, len(job.chunks))))
    pieces = map_ahead(clock.stage("read")(lambda piece: _read(engine, piece)), unread, ahead)
    # On an accelerator a second batch is copied over while the first is computed.
    in_flight = 1 if engine.device.platform == "cpu" else 2
    infer = clock.stage("network")(lambda batch: _infer(engine, batch))
    for batch in map_ahead(infer, _batches(pieces, engine.shared_cells), in_flight):
        for piece in batch:
            job = piece.job
            _enter_probabilities(piece)
            advance(1 / max(1, len(job.chunks)))
            if piece.index + 1 >= len(job.chunks):
                job.file.close()
                yield job.result


@contextmanager
def _failing_alone(job: _Job) -> Iterator[None]:
    try:
        yield
    except (SlideError, OSError) as error:
        _fail(job, str(error))
    except Exception as error:  # A file broken in a way nobody foresaw must not end the whole cohort.
        _fail(job, f"The slide cannot be read: {type(error).__name__}: {error}")


def _fail(job: _Job, message: str) -> None:
    job.result = MappedSlide(job.result.request, "failed", message)


def _open(engine: Engine, request: SlideRequest) -> _Job:
    if request.stain and not request.is_stated_he:
        return _Job(MappedSlide(request, "other_stain", f"The manifest gives the stain as {request.stain}, not H&E."))
    job = _Job(MappedSlide(request))
    with _failing_alone(job):
        job.slide = job.file.enter_context(open_slide(request.path, request.fallback_mpp, request.mpp))
        check_resolution(job.slide, engine.model.settings.mpp)
        tissue = find_tissue(job.slide)
        if tissue.is_other_stain and not request.is_stated_he:
            message = "The colors are not those of H&E. If it is H&E, say so in a manifest's stain column."
            job.result = MappedSlide(request, "other_stain", message)
        elif not tissue.mask.any():
            job.result = MappedSlide(request, "no_tissue", "No H&E-stained tissue was found.", tissue)
        else:
            empty = np.full((*tissue.mask.shape, len(CLASSES)), np.nan, np.float32)
            pitch_px = CELL_UM / job.slide.mpp[0], CELL_UM / job.slide.mpp[1]
            job.result = MappedSlide(request, tissue=tissue, heatmap=Heatmap(empty, pitch_px))
            job.chunks = engine.plan(tissue.mask)
    return job


def _read(engine: Engine, piece: _Piece) -> _Piece:
    job, settings = piece.job, engine.model.settings
    tissue = job.result.tissue
    if job.slide and tissue and job.chunks:
        cells = job.chunks[piece.index].cells
        with _failing_alone(job):
            piece.pixels = read_cells(job.slide, tissue, cells, settings.mpp, settings.stain_target)
    return piece


def _batches(pieces: Iterable[_Piece], shared_cells: int) -> Iterator[list[_Piece]]:
    batch: list[_Piece] = []
    for piece in pieces:
        if batch and sum(other.size for other in batch) + piece.size > shared_cells:
            yield batch
            batch = []
        batch.append(piece)
        if piece.size >= shared_cells or len(batch) == _MAX_SLIDES_A_BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


def _infer(engine: Engine, batch: list[_Piece]) -> list[_Piece]:
    read = [(piece, piece.job.chunks[piece.index], piece.pixels) for piece in batch if piece.pixels is not None]
    if read:
        pieces, chunks, pixels = zip(*read, strict=True)
        for piece, probabilities in zip(pieces, engine.probabilities(chunks, pixels), strict=True):
            piece.pixels, piece.probabilities = None, probabilities
    return batch


def _enter_probabilities(piece: _Piece) -> None:
    heatmap = piece.job.result.heatmap
    if heatmap is None or piece.probabilities is None:
        return
    if not np.isfinite(piece.probabilities).all():
        _fail(piece.job, "The network's output is not finite; the model's weights are at fault.")
        return
    chunk = piece.job.chunks[piece.index]
    heatmap.probabilities[tuple(chunk.cells[: chunk.graded].T)] = piece.probabilities

"""Chunks of cells through the network, for grading and for training's checks alike.

Reading and the network run at once, joined by short ordered queues, and small chunks share a call.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from gleason_jax.common.errors import SlideError
from gleason_jax.common.locations import Location, Url
from gleason_jax.common.threads import usable_cores
from gleason_jax.inference.engine import CellOutputs, Engine
from gleason_jax.inference.plan import Chunk
from gleason_jax.pipeline.clock import StageClock

_MAX_PARTS_A_BATCH = 32
_READERS_A_DEVICE = 6


class ChunkSource(Protocol):
    """An image's chunks and a way to their pixels."""

    @property
    def chunks(self) -> Sequence[Chunk]: ...

    def read(self, chunk: Chunk) -> np.ndarray | None:
        """uint8 `[cells, s, s, 3]`, or `None` to skip the chunk. It is called from several threads."""


Image = TypeVar("Image", bound=ChunkSource)


@dataclass
class Part(Generic[Image]):
    """One chunk of an image. An image without chunks is one empty part, which keeps its place in the order."""

    image: Image
    index: int
    pixels: np.ndarray | None = None
    outputs: CellOutputs | None = None

    @property
    def chunk(self) -> Chunk:
        return self.image.chunks[self.index]

    @property
    def graded(self) -> tuple[np.ndarray, ...]:
        """The rows and the columns of the cells that `outputs` is for."""
        return tuple(self.chunk.cells[: self.chunk.graded].T)

    @property
    def is_last(self) -> bool:
        return self.index + 1 >= len(self.image.chunks)

    @property
    def size(self) -> int:
        return 0 if self.pixels is None else len(self.pixels)

    def checked_outputs(self) -> CellOutputs | None:
        """Raises `SlideError` if they are not finite."""
        if self.outputs is not None and not np.isfinite(self.outputs.logits).all():
            raise SlideError("The network's output is not finite; the model's weights are at fault.")
        return self.outputs

    def enter(self, probabilities: np.ndarray) -> None:
        """Writes its cells' `checked_outputs` into the image's `[rows, columns, classes]`."""
        if (outputs := self.checked_outputs()) is not None:
            probabilities[self.graded] = outputs.probabilities


def reading_threads(engine: Engine, slides: Iterable[Location] = ()) -> int:
    """How many images or chunks to read at once, to keep the engine's devices busy."""
    from_disk = max(1, min(usable_cores() // 2, _READERS_A_DEVICE * len(engine.devices)))
    # A reader of a slide on a server spends much of its time waiting.
    return 2 * from_disk if any(isinstance(one, Url) for one in slides) else from_disk


def run_chunks(
    engine: Engine, images: Iterable[Image], clock: StageClock | None = None, threads: int | None = None
) -> Iterator[Part[Image]]:
    """Yields every part of every image, in order, with the network's outputs. `threads` chunks are read at once."""
    clock, threads = clock or StageClock(), threads or reading_threads(engine)
    unread = (Part(image, index) for image in images for index in range(max(1, len(image.chunks))))
    batches = _batches(clock.map_ahead("read", _read, unread, threads), engine.shared_cells)
    for batch in clock.map_ahead("network", lambda batch: _infer(engine, batch), batches, engine.calls_at_once):
        yield from batch


def _read(part: Part[Image]) -> Part[Image]:
    if part.image.chunks:
        part.pixels = part.image.read(part.chunk)
    return part


def _batches(parts: Iterable[Part[Image]], shared_cells: int) -> Iterator[list[Part[Image]]]:
    batch: list[Part[Image]] = []
    for part in parts:
        if batch and sum(other.size for other in batch) + part.size > shared_cells:
            yield batch
            batch = []
        batch.append(part)
        if part.size >= shared_cells or len(batch) == _MAX_PARTS_A_BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


def _infer(engine: Engine, batch: list[Part[Image]]) -> list[Part[Image]]:
    if read := [(part, part.chunk, part.pixels) for part in batch if part.pixels is not None]:
        parts, chunks, pixels = zip(*read, strict=True)
        for part, outputs in zip(parts, engine.outputs(chunks, pixels), strict=True):
            part.pixels, part.outputs = None, outputs
    return batch

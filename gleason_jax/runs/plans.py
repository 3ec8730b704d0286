"""What a run was asked for. A stored result answers a plan only if it was made from the very same things."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gleason_jax import __version__
from gleason_jax.errors import UsageError
from gleason_jax.runs.inputs import SlideRequest
from gleason_jax.runs.results import SlideResult
from gleason_jax.slides.folders import parts_of


@dataclass(frozen=True, slots=True)
class PlannedSlide:
    key: str
    slide: str
    # `None` leaves the slide in the case that an earlier plan gave it.
    case: str | None
    # Hashes of all that decides its heatmap: if its own pixel size serves, and if the run's fallback does.
    sources: tuple[str, str]
    # Its full path and its `file_state`, for a report to find it again.
    location: str = ""
    state: str = ""


@dataclass(frozen=True)
class Plan:
    model: str
    slides: tuple[PlannedSlide, ...]
    shards: int = 1
    # `None` takes results of any precision.
    precision: str | None = None

    def is_answered(self, planned: PlannedSlide, source: str, result: SlideResult) -> bool:
        return source in planned.sources and result.model == self.model and self.precision in (None, result.precision)


@dataclass(frozen=True, order=True)
class Shard:
    """Every `count`th slide. `number` runs from 1."""

    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Shard 0 is the last one, so job arrays may count from 0 or from 1."""
        found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not found or not 0 <= int(found[1]) <= int(found[2]) > 0:
            raise UsageError(f"The shard is '{text}'; it must be I/N, with I from 1 to N or from 0 to N - 1.")
        return cls(int(found[1]) or int(found[2]), int(found[2]))

    @classmethod
    def of(cls, position: int, count: int) -> "Shard":
        return cls(position % count + 1, count)

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


def digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def slide_key(slide: Path) -> str:
    """A file name for the slide's outputs. The hash of its full path keeps namesakes apart."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", slide.stem).strip("-.")[:80] or "slide"
    return f"{readable}-{hashlib.sha256(os.fsencode(os.path.realpath(slide))).hexdigest()[:10]}"


def plan_slides(requests: Sequence[SlideRequest], networks: str, context: str) -> tuple[PlannedSlide, ...]:
    def planned(request: SlideRequest) -> PlannedSlide:
        state = file_state(request.path)
        own = digest(__version__, networks, context, state, request.mpp, request.stain)
        sources = own, digest(own, request.fallback_mpp)
        return PlannedSlide(
            slide_key(request.path), str(request.path), request.case, sources, os.path.realpath(request.path), state
        )

    return tuple(map(planned, requests))


def file_state(slide: Path) -> str:
    return digest([_state(part) for part in parts_of(slide)])


def _state(path: Path) -> tuple[int, ...]:
    """The time of the last change of any kind is in it, because copying can keep a file's size and date."""
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns

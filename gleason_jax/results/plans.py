"""What a run was asked for. A stored result answers a plan only if it was made from the very same things."""

import hashlib
import os
import re
from dataclasses import dataclass, replace

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location, full_name
from gleason_jax.grading.result import SlideResult


@dataclass(frozen=True, slots=True)
class PlannedSlide:
    key: str
    slide: str
    # `None` leaves the slide in the case that an earlier plan gave it.
    case: str | None
    # Hashes of all that decides its heatmap: if its own pixel size serves, and if the run's fallback does.
    sources: tuple[str, str]
    # Its full path, and the `file_state` that it had when these contents were first planned.
    location: str = ""
    state: str = ""
    # Its `file_state` now, which differs from that after a copy or a `chmod`.
    checked: str = ""
    # The full path of the last manifest that listed it, and what else that said.
    manifest: str = ""
    cores: int | None = None
    other_columns: tuple[tuple[str, str], ...] = ()
    # Its `file_standing` now.
    standing: str = ""

    def source(self, uses_fallback: bool) -> str:
        """The hash to store a result under. It holds the run's fallback pixel size only if the slide needed that."""
        own_size, fallback_size = self.sources
        return fallback_size if uses_fallback else own_size

    def shown(self, result: SlideResult) -> SlideResult:
        """The result under this plan's name for the slide, with its case and other columns."""
        return replace(result, slide=self.slide, case=self.case or "", other_columns=dict(self.other_columns))


@dataclass(frozen=True)
class Plan:
    model: str
    slides: tuple[PlannedSlide, ...]
    shards: int = 1
    # `None` takes results of any precision.
    precision: str | None = None
    # The keys of earlier rows that leave the tables, and of those that only leave their cases.
    dropped: tuple[str, ...] = ()
    uncased: tuple[str, ...] = ()

    def is_answered(self, planned: PlannedSlide, source: str, result: SlideResult) -> bool:
        return (
            source in planned.sources
            and result.model == self.model
            and self.precision in (None, result.precision)
            and result.has_cores_for(planned.cores)
        )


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


def slide_key(slide: Location) -> str:
    """A file name for the slide's outputs. The hash of its full path keeps namesakes apart."""
    return f"{readable_name(slide.stem)}-{hashlib.sha256(os.fsencode(full_name(slide))).hexdigest()[:10]}"


def readable_name(text: str) -> str:
    """What is left of a text in a file name that is safe on any system and in any link."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[:80] or "slide"

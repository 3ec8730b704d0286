"""What a call of `grade`, `regrade` or `merge` gives back."""

from dataclasses import dataclass, field
from pathlib import Path

from gleason_jax.grading.result import SlideResult


@dataclass(frozen=True)
class Run:
    """`slides` holds this run's results in input order. `seconds` includes `compile_seconds`."""

    slides: tuple[SlideResult, ...]
    table: Path
    seconds: float = 0.0
    compile_seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    # How many of the slides needed no network, because the folder held their results or heatmaps.
    kept: int = 0
    # "reading", "the network" or "writing", if any slide was read.
    limit: str | None = None
    # Such as "3/8".
    missing_shards: tuple[str, ...] = ()
    # Such as which slides have left their cases.
    notes: tuple[str, ...] = ()

    @property
    def failed(self) -> tuple[SlideResult, ...]:
        return tuple(result for result in self.slides if result.status == "failed")

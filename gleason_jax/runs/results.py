"""What a run says of one slide."""

from dataclasses import dataclass

from gleason_jax.grading.grade import Grading
from gleason_jax.vocabulary import Status


@dataclass(frozen=True)
class SlideResult:
    """`grading` is set only if `status` is "graded". `heatmap` and `overlay` are relative to the run's folder."""

    slide: str
    status: Status
    model: str
    context: str
    message: str = ""
    grading: Grading | None = None
    tissue_mm2: float | None = None
    heatmap: str = ""
    overlay: str = ""

    @property
    def grade(self) -> str | None:
        return self.grading.grade if self.grading else None

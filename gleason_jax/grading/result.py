"""All that is said of one slide."""

from dataclasses import dataclass, field

from gleason_jax.common.vocabulary import Status
from gleason_jax.grading.cores import Core
from gleason_jax.grading.grade import Grading
from gleason_jax.grading.pieces import Piece
from gleason_jax.grading.thresholds import Thresholds


@dataclass(frozen=True)
class Quality:
    """What the flags need that a heatmap does not hold."""

    # The share of the tissue cells that are out of focus.
    blurred_share: float
    # The tissue's mean optical density of red, green and blue, before normalization.
    stain_density: tuple[float, float, float]
    # The share of the tissue's area that is unlike the model's training tissue, if the model can tell.
    unfamiliar_share: float | None = None


@dataclass(frozen=True)
class SlideResult:
    """`grading` is set only if `status` is "graded". The files' paths are relative to the run's folder."""

    slide: str
    status: Status
    model: str
    context: str
    message: str = ""
    grading: Grading | None = None
    tissue_mm2: float | None = None
    heatmap: str = ""
    overlay: str = ""
    tissue_picture: str = ""
    case: str = ""
    pieces: tuple[Piece, ...] = ()
    # Each flag with its reason.
    flags: dict[str, str] = field(default_factory=dict)
    quality: Quality | None = None
    # Level 0's µm per pixel in x and y, as it was used.
    mpp: tuple[float, float] | None = None
    # The hash of the model without its second stage, and their precision.
    networks: str = ""
    precision: str = ""
    # The model's, so that a report needs no model.
    thresholds: Thresholds | None = None
    notice: str = ""
    qupath_origin_px: tuple[int, int] = (0, 0)
    # Results of release 0.2.0 and before have none of what follows.
    cores: tuple[Core, ...] = ()
    # How many cores a manifest stated, and its other columns by header.
    stated_cores: int | None = None
    other_columns: dict[str, str] = field(default_factory=dict)
    # The file's `fingerprint`, whether the model was trained or calibrated on it, and the slide's `file_content`.
    fingerprint: str = ""
    seen_in_training: bool | None = None
    content: str = ""

    @property
    def grade(self) -> str | None:
        return self.grading.grade if self.grading else None

    @property
    def core_count(self) -> int | None:
        """As stated, or else as found. Cores that touch are found as one, so `cores` can hold fewer."""
        return (self.stated_cores or len(self.cores)) if self.cores else None

    def has_cores_for(self, stated_cores: int | None) -> bool:
        """False if the cores were found under another stated number."""
        return not self.cores or self.stated_cores == stated_cores

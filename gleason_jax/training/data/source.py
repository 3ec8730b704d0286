"""One image of a data set, with all that is known of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gleason_jax.tables import is_he

TRAIN = "train"


@dataclass(frozen=True)
class DataOptions:
    # µm per pixel for images that state none.
    mpp: float | None = None
    mask_scheme: str | None = None
    # The data's own label names or mask values, each with one of ours.
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """Labels come from the first of `label`, `squares`, `annotation` and `mask` that is set."""

    image: Path
    # Which of the data sets given it belongs to.
    data_set: int = 0
    # For the whole image, which makes it a patch.
    label: str | None = None
    # (x, y, side, label) in level-0 pixels.
    squares: tuple[tuple[float, float, float, str], ...] = ()
    annotation: Path | None = None
    mask: Path | None = None
    mask_scheme: str | None = None
    mpp: float | None = None
    case: str | None = None
    site: str | None = None
    # As a table names it. It overrules what the image looks like.
    stain: str | None = None
    # Only "train" is trained on.
    split: str = TRAIN
    # Whether "tune" was spelled as validation, which a selection among classifiers tells apart.
    is_validation: bool = False
    # The slide's class, for a patch classifier.
    diagnosis: str | None = None
    # 0 for no tumor, or 1 to 5.
    grade_group: int | None = None
    # 3, 4 or 5 if the slide's score is that pattern twice.
    only_pattern: int | None = None
    # A pathologist's GP3, GP4 and GP5 shares of the tumor, summing to 1.
    pattern_shares: tuple[float, ...] | None = None

    @property
    def is_other_stain(self) -> bool:
        return bool(self.stain and not is_he(self.stain))

    @property
    def is_patch(self) -> bool:
        return self.label is not None

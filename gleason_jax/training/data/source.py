"""One image of a data set, with all that is known of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from gleason_jax.common.locations import Location
from gleason_jax.tables import StatedGrade, is_he
from gleason_jax.tables.grades import Score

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

    image: Location
    # Which of the data sets given it belongs to.
    data_set: int = 0
    # For the whole image, which makes it a patch.
    label: str | None = None
    # (x, y, side, label) in level-0 pixels.
    squares: tuple[tuple[float, float, float, str], ...] = ()
    annotation: Location | None = None
    mask: Location | None = None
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
    # Whether the grade is "GG4-5". `grade_group` is then 4.
    is_4_or_5: bool = False
    # Only where the patterns were stated.
    score: Score | None = None
    # The grade of the case's highest slide, which need not be this one.
    case_grade: StatedGrade | None = None
    # As a table says it. By default only Karolinska's masks are coarse.
    is_coarse: bool | None = None
    # Whether the outlines are a few corrections, so that the rest of the slide is known by its grade.
    is_partial: bool = False
    # A pathologist's GP3, GP4 and GP5 shares of the tumor, summing to 1.
    pattern_shares: tuple[float, ...] | None = None

    @property
    def grade(self) -> StatedGrade | None:
        """The slide's own grade."""
        return None if self.grade_group is None else StatedGrade(self.grade_group, self.is_4_or_5, self.score)

    def with_grade(self, grade: StatedGrade | None) -> Self:
        """A copy with this as the slide's own grade."""
        if grade is None:
            return replace(self, grade_group=None, is_4_or_5=False, score=None)
        return replace(self, grade_group=grade.group, is_4_or_5=grade.is_4_or_5, score=grade.score)

    @property
    def only_pattern(self) -> int | None:
        """3, 4 or 5 if the slide's score is that pattern twice."""
        return self.score[0] if self.score and self.score[0] == self.score[1] else None

    @property
    def has_outlines(self) -> bool:
        return bool(self.squares or self.annotation or self.mask)

    @property
    def has_coarse_outlines(self) -> bool:
        """Whether what is outlined as tumor takes in much benign tissue."""
        return bool(self.mask and self.mask_scheme == "karolinska") if self.is_coarse is None else self.is_coarse

    @property
    def is_other_stain(self) -> bool:
        return bool(self.stain and not is_he(self.stain))

    @property
    def is_patch(self) -> bool:
        return self.label is not None

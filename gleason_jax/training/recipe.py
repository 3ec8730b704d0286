"""Every setting of a training run, as data that a JSON or TOML file can hold."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from gleason_jax.common.errors import UsageError, describe_validation
from gleason_jax.common.vocabulary import TrainingPrecision
from gleason_jax.models.model import PixelSize
from gleason_jax.networks.resnet import IMAGENET_RESNET18
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.slides.stain import TYPICAL_HE, Density

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy. Tables merge field by field, and a table given for a list changes each item."""
        try:
            return self.model_validate(_merged(self.model_dump(), changes))
        except ValidationError as error:
            raise UsageError(f"The recipe is wrong: {describe_validation(error)}") from error


class Sampling(Settings):
    sheet_cells: int = Field(default=6, ge=2, le=32)
    collage_share: Share = 0.5
    # Collage tiles that get an edge of glass.
    edge_share: Share = 0.2
    # Tiles are enlarged or shrunk by up to 1 + zoom.
    zoom: Share = 0.2
    # Non-tumor, GP3, GP4, GP5, and tumor of no stated pattern.
    class_weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (
        1,
        1,
        1,
        1,
        0.5,
    )
    # Used only where a teacher can label the cells.
    unlabelled_weight: NonNegativeFloat = 2.0
    # In the order the data sets are given; 1 for those not listed.
    data_set_weights: tuple[PositiveFloat, ...] = ()
    # 0 draws slides alike, and 1 in proportion to their cells of the class.
    slide_size_power: Share = 0.0
    # Steps that each batch serves, augmented anew each time. Raise it if a GPU waits for input.
    reuse: PositiveInt = 1

    def data_set_weight(self, data_set: int) -> float:
        return self.data_set_weights[data_set] if data_set < len(self.data_set_weights) else 1.0


class Augmentation(Settings):
    """The first four are the paper's deltas. Zero turns a step off."""

    saturation: NonNegativeFloat = 0.4
    brightness: NonNegativeFloat = 0.06
    contrast: NonNegativeFloat = 0.2
    hue: NonNegativeFloat = 0.04
    cutout_px: int = Field(default=0, ge=0)
    # Hematoxylin and eosin are each scaled by up to exp(±stain).
    stain: NonNegativeFloat = 0.5
    # From blurred (-sharpness) to sharpened, with some sensor noise.
    sharpness: Share = 1.0
    # Each color's density in each dye moves by up to this.
    dyes: float = Field(default=0.0, ge=0, le=0.3)
    # Brightness is raised to a power of up to exp(±gamma).
    gamma: Share = 0.0
    # The share of tiles whose fine and coarse contrast, in each color, moves toward that of another tile.
    restyle: Share = 0.0
    # The share of tiles under dim or tinted light, which shows most on glass.
    glass: Share = 0.0
    # The share of tiles that are saved as JPEG, at a quality from 30 to 95.
    jpeg: Share = 0.0


class AdamW(Settings):
    """With linear warm-up and cosine decay."""

    kind: Literal["adamw"] = "adamw"
    rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.05
    warmup_share: float = Field(default=0.05, ge=0, lt=1)


class RmsProp(Settings):
    """TensorFlow 1's, with the rate multiplied by `rate_decay` over every `rate_decay_steps`."""

    kind: Literal["rmsprop"] = "rmsprop"
    rate: PositiveFloat
    rate_decay: PositiveFloat
    rate_decay_steps: PositiveInt
    decay: Share
    momentum: Share
    epsilon: PositiveFloat


class CosineRmsProp(Settings):
    """TensorFlow 1's, with linear warm-up and cosine decay. The defaults are the paper's, for its search."""

    kind: Literal["cosine_rmsprop"] = "cosine_rmsprop"
    rate: PositiveFloat = 4.2e-3
    warmup_share: float = Field(default=0.025, ge=0, lt=1)
    decay: Share = 0.9
    momentum: Share = 0.9
    epsilon: PositiveFloat = 1.0


Optimizer = AdamW | RmsProp | CosineRmsProp


class Stage(Settings):
    """One run of the training loop."""

    steps: PositiveInt = 10_000
    # Sheets a step, over all devices.
    batch: PositiveInt = 16
    loss: Literal["cross_entropy", "ordinal"] = "cross_entropy"
    optimizer: Optimizer = Field(default=AdamW(), discriminator="kind")
    augmentation: Augmentation = Augmentation()
    sampling: Sampling = Sampling()
    # With a teacher: its share of the loss on cells that have a label too.
    teacher_share: Share = 0.7
    # Batch norm keeps its running statistics, so that a short fine-tuning on one lab's slides does not shift them.
    fixed_statistics: bool = False


class Teacher(Settings):
    """An ImageNet ResNet-18 that is fine-tuned in each fold, and then guides that fold's members."""

    weights: str = IMAGENET_RESNET18
    stage: Stage = Stage(steps=700, optimizer=AdamW(rate=1e-3))


class Reading(Settings):
    """What the networks are shown of a slide."""

    mpp: PixelSize = 1.0
    stain_target: Density | None = TYPICAL_HE

    @property
    def teacher_mpp(self) -> float | None:
        """The second pixel size at which cells are stored, if a teacher needs one."""
        return None


class Recipe(Reading):
    architecture: Architecture = Architecture(width=0.5)
    pretraining: Stage | None = None
    teacher: Teacher | None = None
    folds: int = Field(default=3, ge=2)
    members_per_fold: PositiveInt = 1
    # One stage for all folds, or one for each.
    refinement: tuple[Stage, ...] = (Stage(),)
    # Composite slides for the second stage. `None` makes some only if a grade has under ten real slides.
    composites: int | None = Field(default=None, ge=0)
    # Default: bfloat16 where the device has it. Weights and optimizer stay in float32.
    precision: TrainingPrecision | None = None
    seed: int = Field(default=0, ge=0, lt=2**20)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.refinement) not in (1, self.folds):
            raise ValueError(f"refinement must have 1 or {self.folds} stages, not {len(self.refinement)}")
        return self

    def stage_of(self, fold: int) -> Stage:
        return self.refinement[fold % len(self.refinement)]

    def with_stages(self, **changes: object) -> Self:
        """The same changes to every stage."""
        teacher = self.teacher and {"stage": changes}
        return self.changed({"refinement": changes, "pretraining": self.pretraining and changes, "teacher": teacher})


def read_settings(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return dict(tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from error


def _merged(old: Any, new: Any) -> Any:
    if isinstance(new, Mapping) and isinstance(old, tuple):
        return [_merged(item, new) for item in old]
    if isinstance(new, Mapping) and isinstance(old, dict) and new.get("kind", old.get("kind")) == old.get("kind"):
        return old | {name: _merged(old.get(name), value) for name, value in new.items()}
    return new

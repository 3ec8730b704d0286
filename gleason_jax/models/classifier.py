"""A two-class patch classifier in memory."""

import functools
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from gleason_jax.models.model import FORMAT_VERSION, PixelSize, content_hash
from gleason_jax.networks.densenet.structure import check_weights
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import STRIDE

KIND = "patch classifier"
MAX_PATCH_PX = 2048


def _check_classes(classes: tuple[str, str]) -> tuple[str, str]:
    if len({name.strip().casefold() for name in classes} - {""}) != 2:
        raise ValueError("there must be two different names")
    return classes


TwoClasses = Annotated[tuple[str, str], AfterValidator(_check_classes)]
PatchSide = Annotated[int, Field(ge=2 * STRIDE, le=MAX_PATCH_PX, multiple_of=STRIDE)]


class ClassifierSettings(BaseModel):
    """The contents of its `model.json`. The fields are those of `ModelSettings`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    kind: Literal["patch classifier"] = "patch classifier"
    name: str
    # The network's one output is the probability of the first.
    classes: TwoClasses
    mpp: PixelSize
    patch_px: PatchSide
    stain_target: None = None
    trained: bool
    notice: str = ""
    licence: str = ""
    provenance: dict[str, JsonValue] = {}
    trained_on: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Classifier:
    """A DenseNet."""

    settings: ClassifierSettings
    weights: Weights

    def __post_init__(self) -> None:
        check_weights(self.weights)

    @functools.cached_property
    def label(self) -> str:
        return f"{self.settings.name}@{content_hash(self.settings, set(), self.weights)[:8]}"

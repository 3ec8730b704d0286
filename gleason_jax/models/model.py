"""A model in memory."""

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    JsonValue,
    PositiveFloat,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, Context
from gleason_jax.grading.familiarity import Familiarity
from gleason_jax.grading.flags import UsualStain
from gleason_jax.grading.second_stage import SecondStage
from gleason_jax.grading.svm import Svm
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.networks.vit.architecture import EncoderArchitecture
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.networks.xception.weights import weight_shapes

FORMAT_VERSION = 1
# At these sizes a cell, and its place in the window, fall on whole pixels of the stride-32 map.
PIXEL_SIZES = (0.5, 1.0, 2.0)

# Stored results name their model or classifier by a hash of these settings, so this list must never change. A new
# setting that decides a result goes into the second, with a default that means what older models do.
_HASHED = {
    *("format_version", "kind", "architecture", "mpp", "patch_px", "classes"),
    *("stain_target", "icc_profile", "context", "thresholds", "trained"),
}
_HASHED_UNLESS_DEFAULT = {"network"}


def _check_pixel_size(mpp: float) -> float:
    if mpp not in PIXEL_SIZES:
        raise ValueError(f"it is {mpp}, and must be one of {PIXEL_SIZES}")
    return mpp


PixelSize = Annotated[float, AfterValidator(_check_pixel_size)]


def _network_of(given: object) -> str:
    is_encoder = "encoder" in given if isinstance(given, Mapping) else isinstance(given, EncoderArchitecture)
    return "vit" if is_encoder else "xception"


AnyArchitecture = Annotated[
    Annotated[Architecture, Tag("xception")] | Annotated[EncoderArchitecture, Tag("vit")], Discriminator(_network_of)
]


class ModelSettings(BaseModel):
    """The contents of `model.json`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    name: str
    # The kind of network, which gives `architecture` and the names of the weights their meaning.
    network: Literal["xception", "vit"] = "xception"
    architecture: AnyArchitecture
    mpp: float
    classes: tuple[str, ...] = CLASSES
    # The mean optical density of red, green and blue that slides are brought to; `None` leaves them as they are.
    stain_target: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    icc_profile: Literal["ignored"] = "ignored"
    context: Context = "tissue"
    thresholds: Thresholds = Thresholds()
    # False for the random weights of tests and benchmarks, which `grade` refuses.
    trained: bool
    # One line that every run shows.
    notice: str = ""
    licence: str = ""
    provenance: dict[str, JsonValue] = {}
    # Fingerprints of the images that shaped the weights, so that nothing is calibrated or scored on them.
    trained_on: tuple[str, ...] = ()
    # The same for the images that shaped only the thresholds, the second stage or a flag's limit.
    calibrated_on: tuple[str, ...] = ()

    @field_validator("mpp")
    @classmethod
    def _suits_the_architecture(cls, mpp: float, info: ValidationInfo) -> float:
        if not isinstance(architecture := info.data.get("architecture"), EncoderArchitecture):
            return _check_pixel_size(mpp) if architecture else mpp
        if mpp != architecture.mpp:
            raise ValueError(f"it is {mpp}, and cells of {architecture.cell_px} px need {architecture.mpp}")
        return mpp

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.network != _network_of(self.architecture):
            raise ValueError(f"the architecture is not that of the network {self.network}")
        if self.classes != CLASSES or (self.network == "xception" and self.xception.classes != len(CLASSES)):
            raise ValueError(f"the classes must be {', '.join(CLASSES)}")
        return self

    def check_xception(self) -> None:
        """Raises `UsageError` for another network, where a job needs an Xception."""
        if self.network != "xception":
            raise UsageError(
                f"The model {self.name} is a vision transformer, which serves grade, embed and recalibrate, and "
                "teaches in distill and search. For this, use the model that it taught."
            )

    @property
    def xception(self) -> Architecture:
        """The architecture, after `check_xception`."""
        self.check_xception()
        return cast(Architecture, self.architecture)

    @property
    def cell_px(self) -> int:
        return round(CELL_UM / self.mpp)

    def weight_shapes(self) -> Mapping[str, tuple[int, ...]]:
        """The names and shapes of a member's arrays."""
        architecture = self.architecture
        return weight_shapes(architecture) if isinstance(architecture, Architecture) else architecture.weight_shapes()

    def has_seen(self, fingerprint: str) -> bool:
        """Whether the model was trained or calibrated on the image with this fingerprint."""
        return fingerprint in self.trained_on or fingerprint in self.calibrated_on


@dataclass(frozen=True, eq=False)
class Model:
    """An ensemble of networks of one architecture, and optionally a second stage."""

    settings: ModelSettings
    members: tuple[Weights, ...]
    svm: Svm | None = None
    # What the training tissue looks like to the first member. Without it no tissue is called unfamiliar.
    familiarity: Familiarity | None = None

    def __post_init__(self) -> None:
        if not self.members:
            raise ValueError("A model needs at least one member.")
        expected = self.settings.weight_shapes()
        for number, weights in enumerate(self.members, start=1):
            for name in sorted(expected.keys() | weights.keys()):
                if name not in weights or weights[name].shape != expected.get(name):
                    raise ValueError(f"Member {number} does not fit the architecture at {name}.")
                if not np.isfinite(weights[name]).all():
                    raise ValueError(f"Member {number} has values that are not finite in {name}.")
        if self.familiarity and len(self.familiarity.center) != self.settings.architecture.texture_channels:
            raise ValueError("The reference of familiar tissue does not fit the architecture.")

    @property
    def second_stage(self) -> SecondStage:
        settings = self.settings
        stain = UsualStain(settings.provenance.get("stain_range"), settings.stain_target)
        return SecondStage(self.label, settings.notice, settings.thresholds, self.svm, stain)

    def check_trained(self) -> None:
        if not self.settings.trained:
            raise UsageError(f"The model {self.settings.name} has random weights.")

    def with_settings(self, **changes: object) -> Self:
        return replace(self, settings=ModelSettings.model_validate(dict(self.settings) | changes))

    def with_provenance(self, facts: dict[str, Any]) -> Self:
        return self.with_settings(provenance=self.settings.provenance | facts)

    @functools.cached_property
    def label(self) -> str:
        """The name, and a hash of everything that decides a grade, such as `starter@1a2b3c4d`."""
        digest = content_hash(self.settings, set(), *self._heatmap_arrays, vars(self.svm) if self.svm else {})
        return f"{self.settings.name}@{digest[:8]}"

    @functools.cached_property
    def networks_hash(self) -> str:
        """A hash of everything in the model that decides a heatmap."""
        return content_hash(self.settings, {"thresholds", "context"}, *self._heatmap_arrays)[:16]

    @property
    def _heatmap_arrays(self) -> tuple[Weights, ...]:
        # A slide's share of unfamiliar tissue is stored with its heatmap, and cannot be found again from it.
        return *self.members, vars(self.familiarity) if self.familiarity else {}


def content_hash(settings: BaseModel, left_out: set[str], *groups: Weights) -> str:
    """The SHA-256 of the settings that decide a result, but for those `left_out`, and of the groups' arrays."""
    added = settings.model_dump(include=_HASHED_UNLESS_DEFAULT, exclude_defaults=True)
    digest = hashlib.sha256(settings.model_dump_json(include=(_HASHED | added.keys()) - left_out).encode())
    for arrays in groups:
        for name in sorted(arrays):
            digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()

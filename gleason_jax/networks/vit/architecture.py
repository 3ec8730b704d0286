"""A cell classifier made of an encoder: what it sees, which features it reads, and its arrays."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from gleason_jax.common.vocabulary import CELL_UM, CLASSES
from gleason_jax.networks.vit.config import Shapes, ViTConfig, weight_shapes
from gleason_jax.networks.weights import Weights

# The class token, and each channel's mean and standard deviation over the patch tokens.
Statistic = Literal["class", "mean", "spread"]


class Readout(BaseModel):
    """Which features a head reads: these statistics of the tokens after each of these blocks, counted from 1."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    blocks: tuple[PositiveInt, ...] = Field(min_length=1)
    statistics: tuple[Statistic, ...] = Field(min_length=1)


class EncoderArchitecture(BaseModel):
    """The encoder sees a square of `view_px` about each cell, in which the cell is `cell_px` wide."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoder: ViTConfig
    cell_px: int = Field(ge=32, le=256, multiple_of=32)
    view_px: int = Field(multiple_of=2)
    readout: Readout

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.cell_px <= self.view_px <= 3 * self.cell_px or self.view_px % self.encoder.patch_px:
            raise ValueError("view_px must be whole patches, and from one to three times cell_px")
        if max(self.readout.blocks) != self.encoder.depth:
            raise ValueError("the readout must end with the encoder's last block")
        return self

    @property
    def features(self) -> int:
        return len(self.readout.blocks) * len(self.readout.statistics) * self.encoder.width

    @property
    def texture_channels(self) -> int:
        """The features also serve as what the tissue looks like."""
        return self.features

    @property
    def mpp(self) -> float:
        return CELL_UM / self.cell_px

    @property
    def margin_px(self) -> int:
        return (self.view_px - self.cell_px) // 2

    def weight_shapes(self) -> Shapes:
        shapes = {f"encoder.{name}": shape for name, shape in weight_shapes(self.encoder).items()}
        return shapes | {"head.kernel": (self.features, len(CLASSES)), "head.bias": (len(CLASSES),)}

    def encoder_weights(self, weights: Weights) -> Weights:
        """The encoder's own among a classifier's `weights`."""
        return {name: weights[f"encoder.{name}"] for name in weight_shapes(self.encoder)}

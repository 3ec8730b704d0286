"""Every setting of a selection run, and the named ones."""

from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from gleason_jax.common.vocabulary import TrainingPrecision
from gleason_jax.models.classifier import PatchSide, TwoClasses
from gleason_jax.networks.densenet.structure import IMAGENET_DENSENET121
from gleason_jax.training.recipe import Reading, Settings, Share


class Sgd(Settings):
    """The rate is multiplied by `rate_decay` after every `rate_decay_steps`."""

    momentum: Share = 0.9
    rate_decay: PositiveFloat = 0.1
    rate_decay_steps: PositiveInt = 20_000


class Selection(Reading):
    """The defaults are those of Kiani et al. 2020, who give no pixel size and no number of steps."""

    classes: TwoClasses = ("HCC", "CC")
    # A patch has too little tissue to estimate a slide's stain from.
    stain_target: None = None
    weights: str = IMAGENET_DENSENET121
    patch_px: PatchSide = 512
    patches_per_slide: PositiveInt = 1000
    # Of each slide that is scored.
    scored_patches_per_slide: PositiveInt = 100
    batch: PositiveInt = 10
    steps: PositiveInt = 60_000
    optimizer: Sgd = Sgd()
    # Each candidate draws its learning rate from this range. To draw evenly in the logarithm is our choice.
    rates: tuple[PositiveFloat, PositiveFloat] = (1e-7, 1e-4)
    candidates: PositiveInt = 50
    finalists: PositiveInt = 10
    precision: TrainingPrecision | None = None
    seed: int = Field(default=0, ge=0, lt=2**20)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rates[0] > self.rates[1]:
            raise ValueError("rates must go from low to high")
        return self


PRESETS = {
    "liver": Selection(),
    # Minutes on a CPU.
    "small": Selection(
        mpp=2.0,
        patch_px=96,
        scored_patches_per_slide=12,
        steps=150,
        optimizer=Sgd(rate_decay_steps=110),
        rates=(1e-3, 5e-3),
        candidates=3,
        finalists=2,
    ),
}

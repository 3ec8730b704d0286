"""Every setting of a search, and the named ones."""

from typing import Literal

from pydantic import Field, NonPositiveFloat, PositiveFloat, PositiveInt

from gleason_jax.common.vocabulary import TrainingPrecision
from gleason_jax.networks.xception.architecture import MAX_WIDTH
from gleason_jax.training.presets import PAPER as PAPER_TRAINING
from gleason_jax.training.recipe import Augmentation, CosineRmsProp, Reading, Sampling, Settings, Share, Stage

NO_AUGMENTATION = Augmentation(saturation=0, brightness=0, contrast=0, hue=0, stain=0, sharpness=0)


class ControllerSettings(Settings):
    """The defaults are the paper's. The first four are Adam's."""

    rate: PositiveFloat = 2.5e-4
    beta1: float = Field(default=0.0, ge=0, lt=1)
    beta2: float = Field(default=0.999, ge=0, lt=1)
    epsilon: PositiveFloat = 1e-8
    baseline_momentum: float = Field(default=0.95, ge=0, lt=1)
    # Over this share of the steps the controller stays as it is, while running all options at once fades out.
    warmup_share: Share = 0.25


class SearchSettings(Reading):
    width: float = Field(default=1.0, gt=0, le=MAX_WIDTH)
    # How the shared weights are trained. A tuning batch has the same size and sampling, and no color changes.
    stage: Stage
    controller: ControllerSettings = ControllerSettings()
    # Standard biopsies an hour on this device, from file to grade, with an ensemble of `members` networks.
    slides_per_hour: PositiveFloat | None = None
    members: PositiveInt = 1
    # TuNAS's beta: the reward for missing the target's time by 100%.
    cost_weight: NonPositiveFloat = -0.1
    # Keeps only each module's input for the gradient, and computes the rest twice.
    rematerialize: bool = False
    # Without data: whether a generated cell's class shows in its surroundings, or in the cell itself.
    generated_task: Literal["wide", "local"] = "wide"
    # Above 0, that many random architectures share the steps, in place of the controller.
    random_candidates: int = Field(default=0, ge=0)
    precision: TrainingPrecision | None = None
    seed: int = Field(default=0, ge=0, lt=2**20)


assert PAPER_TRAINING.pretraining
# eTable 8 of Nagpal et al. 2020. It gives no augmentation for the search, so pre-training's is used.
PAPER = SearchSettings(
    stage=PAPER_TRAINING.pretraining.changed({"steps": 50_000, "batch": 128, "optimizer": CosineRmsProp()}),
    rematerialize=True,
)

# Short searches need far larger steps than the paper's, for the weights and for the controller.
_QUICK_WEIGHTS = CosineRmsProp(rate=6e-4, epsilon=1e-8)

SMALL = SearchSettings(
    width=0.125,
    mpp=2.0,
    stage=Stage(steps=3000, batch=4, optimizer=_QUICK_WEIGHTS, sampling=Sampling(sheet_cells=4)),
    controller=ControllerSettings(rate=0.01),
)

TINY = SearchSettings(
    width=1 / 32,
    mpp=2.0,
    stage=Stage(
        steps=800,
        batch=1,
        optimizer=_QUICK_WEIGHTS.changed({"rate": 1.5e-3}),
        augmentation=NO_AUGMENTATION,
    ),
    controller=ControllerSettings(rate=0.03),
)

PRESETS = {"tiny": TINY, "small": SMALL, "paper": PAPER}

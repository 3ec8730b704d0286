"""Named recipes."""

from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import WINDOW_CELLS
from gleason_jax.networks.xception.architecture import SKIP, Architecture
from gleason_jax.training.recipe import (
    ACROSS_LABS,
    AdamW,
    Augmentation,
    Matching,
    Recipe,
    RmsProp,
    Sampling,
    Stage,
    Teacher,
    read_settings,
)

_PAPER_SAMPLING = Sampling(sheet_cells=WINDOW_CELLS, collage_share=0.25, zoom=0)


def _paper_refinement(
    rate: float, rate_decay: float, steps: int, decay: float, momentum: float, epsilon: float
) -> Stage:
    return Stage(
        steps=100_000,
        batch=32,
        loss="ordinal",
        optimizer=RmsProp(
            rate=rate, rate_decay=rate_decay, rate_decay_steps=steps, decay=decay, momentum=momentum, epsilon=epsilon
        ),
        augmentation=Augmentation(
            saturation=0.53, brightness=0.32, contrast=0.61, hue=0.01, cutout_px=50, stain=0, sharpness=0
        ),
        sampling=_PAPER_SAMPLING,
    )


# eTable 8 of Nagpal et al. 2020. It gives no training lengths, pixel size or winning architecture;
# those, and the sampling, are our choices.
PAPER = Recipe(
    architecture=Architecture(),
    pretraining=Stage(
        steps=500_000,
        batch=32,
        optimizer=RmsProp(
            rate=0.0042, rate_decay=0.95, rate_decay_steps=51_733, decay=0.95, momentum=0.7, epsilon=0.001
        ),
        augmentation=Augmentation(saturation=0.80, brightness=0.96, contrast=0.17, hue=0.02, stain=0, sharpness=0),
        sampling=_PAPER_SAMPLING,
    ),
    members_per_fold=3,
    refinement=(
        _paper_refinement(2.3e-5, 0.70, 72_466, decay=0.90, momentum=0.90, epsilon=1.0),
        _paper_refinement(3.2e-5, 0.50, 75_936, decay=0.95, momentum=0.90, epsilon=1.0),
        _paper_refinement(3.8e-5, 0.95, 28_512, decay=0.95, momentum=0.70, epsilon=0.1),
    ),
)

MODERN = Recipe()

# For a few hundred slides or fewer.
SMALL = Recipe(
    architecture=Architecture((3, 3, 3, 3, 3, 3, *[SKIP] * 5, 3, 3), width=0.25),
    mpp=2.0,
    teacher=Teacher(),
    refinement=(Stage(steps=4000, optimizer=AdamW(rate=4e-3)),),
)

FINE_TUNING = Recipe(refinement=(Stage(steps=1000, optimizer=AdamW(rate=3e-4)),))

# The starter's network, and the way to it. `train` picks this on an accelerator.
FOR_GPU = Recipe(
    architecture=Architecture(SMALL.architecture.kernels, width=0.5),
    mpp=2.0,
    stain_target=None,
    teacher=Teacher().changed({"stage": {"sampling": {"turned_share": 1}}}),
    refinement=(
        Stage(
            steps=4800,
            batch=64,
            optimizer=AdamW(rate=4e-3),
            augmentation=ACROSS_LABS,
            sampling=Sampling(
                class_weights=(0.45, 0.16, 0.2, 0.06, 0.13),
                unlabelled_weight=0.3,
                slide_size_power=0.4,
                turned_share=1,
                reuse=4,
            ),
            matching=Matching(quarters_share=0.5),
        ),
    ),
)

# `train` picks this on a CPU.
FOR_CPU = SMALL.changed(
    {
        "refinement": {
            "steps": 3000,
            "batch": 8,
            "augmentation": {"glass": 0.5, "jpeg": 0.5},
            "sampling": {"sheet_cells": 4, "unlabelled_weight": 0},
        }
    }
)

# For these data sets, in this order: PANDA's mosaics, Tolkach's regions and tiles, Zurich, Tolkach's patches, colon.
STARTER = FOR_GPU.with_stages(sampling={"data_set_weights": (1, 0.6, 0.6, 0.35, 0.2, 0.15)}).changed(
    {"teacher": {"frozen": False, "count": 3}, "refinement": {"steps": 23_700}}
)

PRESETS = {
    "cpu": FOR_CPU,
    "gpu": FOR_GPU,
    "starter": STARTER,
    "modern": MODERN,
    "small": SMALL,
    "fine-tune": FINE_TUNING,
    "paper": PAPER,
}


def load_recipe(name: str | Path) -> Recipe:
    """A preset, or a file of changes to the preset that its `base` names (default: modern)."""
    if name in PRESETS:
        return PRESETS[str(name)]
    if not Path(name).is_file():
        raise UsageError(f"The recipe '{name}' is neither a file nor one of {', '.join(PRESETS)}.")
    changes = read_settings(Path(name))
    base = changes.pop("base", "modern")
    if not isinstance(base, str) or base not in PRESETS:
        raise UsageError(f"{name}: base is '{base}'; it must be one of {', '.join(PRESETS)}.")
    return PRESETS[base].changed(changes)

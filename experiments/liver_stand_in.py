"""The liver paper's selection, small, on tumor against non-tumor in the prostate mosaics. There is no liver data.

    python -m experiments.liver_stand_in DATA --out runs/stand-in

Each of the three outer folds of `experiments.mosaics` is the test split of one selection.
It takes about twenty minutes on one core; docs/assistant.md has the result.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from experiments import mosaics
from gleason_jax.cli import console
from gleason_jax.common.memory import keep_freed_memory
from gleason_jax.training.classifier.selection import TEST, select
from gleason_jax.training.classifier.settings import PRESETS
from gleason_jax.training.workspace import Workspace

STAND_IN = PRESETS["small"].changed(
    {"classes": ("tumor", "non-tumor"), "steps": 300, "optimizer": {"rate_decay_steps": 220}}
)


def main(data: mosaics.Data, out: Annotated[Path, typer.Option()]) -> None:
    keep_freed_memory()
    scores = {}
    with console.reporting_errors(), console.task_progress() as on_progress:
        splits = mosaics.load_splits(data, STAND_IN, out / "cells")
        for fold in mosaics.OUTER_FOLDS:
            training = [image for image in splits[fold].training if not image.source.is_patch]
            held_out = [replace(image, source=replace(image.source, split=TEST)) for image in splits[fold].held_out]
            model = select([*training, *held_out], Workspace(out / fold, on_progress=on_progress), STAND_IN)
            scores[fold] = model.settings.provenance[TEST]
    print(json.dumps(scores, indent=2))


if __name__ == "__main__":
    typer.run(main)

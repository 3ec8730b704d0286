"""The liver paper's selection, small, on tumor against non-tumor in the prostate mosaics. There is no liver data.

    python -m experiments.liver_stand_in DATA --out runs/stand-in

The test cases are the starter's first outer fold.
It takes about ten minutes on one core; docs/assistant.md has the result.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from experiments import starter
from gleason_jax.cli import console
from gleason_jax.memory import keep_freed_memory
from gleason_jax.training.classifier.selection import TEST, select
from gleason_jax.training.classifier.settings import PRESETS
from gleason_jax.training.workspace import Workspace

STAND_IN = PRESETS["small"].changed({"classes": ("tumor", "non-tumor")})


def main(data: starter.Data, out: Annotated[Path, typer.Option()]) -> None:
    keep_freed_memory()
    with console.reporting_errors(), console.task_progress() as on_progress:
        workspace = Workspace(out, on_progress=on_progress)
        split = starter.load_splits(data, STAND_IN, workspace.cells_folder)[starter.OUTER_FOLDS[0]]
        held_out = [replace(image, source=replace(image.source, split=TEST)) for image in split.held_out]
        model = select(
            [*(image for image in split.training if not image.source.is_patch), *held_out], workspace, STAND_IN
        )
    print(json.dumps(model.settings.provenance, indent=2))


if __name__ == "__main__":
    typer.run(main)

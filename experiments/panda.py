"""PANDA, from download to model.

    kaggle competitions download prostate-cancer-grade-assessment
    unzip prostate-cancer-grade-assessment.zip -d panda
    python -m experiments.panda panda --out runs/panda

Kaggle asks you to accept the competition's rules first. Plan for a GPU; docs/training.md gives a slide's cost
in disk and time. This has run only on generated slides in PANDA's layout, so there is no
measured duration or result. Weights trained on PANDA are CC BY-NC-SA 4.0.
"""

import json
from pathlib import Path
from typing import Annotated

import typer

from gleason_jax.cli import console
from gleason_jax.common.errors import UsageError
from gleason_jax.training.data.discovery import exists
from gleason_jax.training.data.public_sets import is_panda
from gleason_jax.training.presets import MODERN
from gleason_jax.training.system import train
from gleason_jax.training.workspace import Workspace

# Whole slides have real surroundings and real grades, so they need few collages and no composites.
PANDA = MODERN.with_stages(steps=60_000, batch=32, sampling={"collage_share": 0.25, "slide_size_power": 0.5}).changed(
    {"composites": 0}
)


def main(
    folder: Annotated[Path, typer.Argument(help="Holds train.csv, train_images and train_label_masks.")],
    out: Annotated[Path, typer.Option()],
    changes: Annotated[str, typer.Option(help="Changes to the recipe, as JSON.")] = "{}",
) -> None:
    """Train on PANDA."""
    with console.reporting_errors(), console.task_progress() as on_progress:
        if not is_panda(folder, exists):
            raise UsageError(f"{folder} has no train.csv and train_images.")
        train([folder], Workspace(out, on_progress=on_progress), PANDA.changed(json.loads(changes)))
    console.out.print(f"The model is in {out}.")


if __name__ == "__main__":
    typer.run(main)

"""The whole training recipe on the PANDA mosaics, cross-validated by case. It is a test bed for changes to training.

    python -m experiments.mosaics train DATA --out runs/mosaics
    python -m experiments.mosaics report --out runs/mosaics

DATA holds `panda_mosaics/` and `zurich_patches/`; docs/starter-model.md describes them. `train` runs the recipe within
each of three outer folds, in about 25 minutes each on one core. Expect a patch kappa near 0.6 and a tumor AUC near 0.9.
"""

import json
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from experiments import mosaic_scores
from experiments.mosaic_predictions import PREDICTIONS_FILE, Predictions
from gleason_jax.cli import console
from gleason_jax.common.errors import UsageError
from gleason_jax.common.memory import keep_freed_memory
from gleason_jax.models.model import Model
from gleason_jax.training.data.cases import assign_folds
from gleason_jax.training.data.cell_store import CellStore, StoredImage
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import TRAIN, DataOptions
from gleason_jax.training.presets import SMALL
from gleason_jax.training.recipe import Reading, Sampling
from gleason_jax.training.system import new_settings, train_fold, train_on_images
from gleason_jax.training.teachers.teaching import train_teachers
from gleason_jax.training.workspace import Workspace

# Collages alone, because benign mosaics are islands and tumor mosaics are not. Zurich's patches
# serve every class, or their look would mean GP5.
_SAMPLING = Sampling(
    collage_share=1,
    class_weights=(0.42, 0.26, 0.24, 0.08, 0),
    unlabelled_weight=0,
    data_set_weights=(3, 1),
    slide_size_power=0.3,
    reuse=3,
)
# For a GPU.
WITH_TEACHER = SMALL.with_stages(sampling=_SAMPLING.model_dump()).changed({"teacher": {"frozen": False}})
FROM_SCRATCH = WITH_TEACHER.changed({"teacher": None}).with_stages(
    steps=2800, batch=4, sampling={"sheet_cells": 4, "reuse": 1}
)

OUTER_FOLDS = ("outer1", "outer2", "outer3")

Data = Annotated[Path, typer.Argument(help="The folder of the data sets.")]
Parts = Annotated[
    list[str] | None, typer.Option("--part", help="Only these parts, so that parts can run side by side.")
]
WithTeacher = Annotated[bool, typer.Option(help="Distill from a fine-tuned encoder, for longer.")]
Changes = Annotated[str, typer.Option(help="Changes to the recipe, as JSON.")]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)


@dataclass(frozen=True)
class Split:
    training: list[StoredImage]
    held_out: list[StoredImage]


def load_splits(data: Path, recipe: Reading, cache: Path) -> dict[str, Split]:
    """The outer folds depend on the labels alone, so every recipe gets the same ones."""
    options = DataOptions(mask_scheme="radboud")
    sources = find_sources([data / "panda_mosaics" / "slides.csv", data / "zurich_patches" / "patches.csv"], options)
    store = CellStore(cache, recipe.mpp, recipe.stain_target, options, recipe.teacher_mpp)
    images = list(store.load_all([replace(source, split=TRAIN) for source in sources]))
    is_mosaic = np.array([not source.is_patch for source in sources])
    outer = np.full(len(images), -1)
    outer[is_mosaic] = assign_folds(list(compress(images, is_mosaic)), len(OUTER_FOLDS), seed=0)
    held = {name: outer == fold for fold, name in enumerate(OUTER_FOLDS)}
    return {name: Split(list(compress(images, ~out)), list(compress(images, out))) for name, out in held.items()}


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option()],
    parts: Parts = None,
    teacher: WithTeacher = False,
    changes: Changes = "{}",
    workers: int | None = None,
) -> None:
    """Train the whole system within each outer fold."""
    recipe = (WITH_TEACHER if teacher else FROM_SCRATCH).changed(json.loads(changes))
    with console.reporting_errors(), console.task_progress() as on_progress:
        splits = load_splits(data, recipe, out / "cells")
        for part in parts or splits:
            workspace = Workspace(out / part, checkpoint_every=500, workers=workers, on_progress=on_progress)
            model = train_on_images(splits[part].training, workspace, recipe)
            assert model is not None
            _predict(model, splits[part].held_out, data, workspace.out)


def _predict(model: Model, images: list[StoredImage], data: Path, folder: Path) -> None:
    predictions = Predictions(images, data)
    for add in (predictions.add_patches, predictions.add_slides, predictions.add_planted):
        add(model)
    predictions.save(folder)


@app.command()
def trial(
    data: Data,
    out: Annotated[Path, typer.Option()],
    parts: Parts = None,
    teacher: WithTeacher = False,
    changes: Changes = "{}",
    teacher_only: bool = False,
    workers: int | None = None,
    cache: Path | None = None,
) -> None:
    """A cheap test of a change: one network for each outer fold, and no second stage."""
    recipe = (WITH_TEACHER if teacher or teacher_only else FROM_SCRATCH).changed(json.loads(changes))
    with console.reporting_errors(), console.task_progress() as on_progress:
        splits = load_splits(data, recipe, cache or out / "cells")
        for part in parts or OUTER_FOLDS:
            workspace = Workspace(out / part, checkpoint_every=500, workers=workers, on_progress=on_progress)
            workspace.claim("run", {"recipe": recipe})
            training, predictions = splits[part].training, Predictions(splits[part].held_out, data)
            if teacher_only:
                predictions.add_teacher(*train_teachers(0, training, workspace, recipe).networks)
            else:
                members = train_fold(0, training, (), workspace, recipe)
                predictions.add_patches(Model(new_settings(workspace, recipe, training, None), members))
            predictions.save(workspace.out)


@app.command()
def report(out: Annotated[Path, typer.Option()]) -> None:
    """Print the held-out figures of a run of `train` or `trial`."""
    with console.reporting_errors():
        if not (files := sorted(out.glob(f"outer*/{PREDICTIONS_FILE}"))):
            raise UsageError(f"{out} holds no finished outer fold.")
    print(json.dumps(mosaic_scores.summarize(files), indent=2))


if __name__ == "__main__":
    keep_freed_memory()
    app()

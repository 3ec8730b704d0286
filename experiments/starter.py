"""The starter model, and the cross-validation behind its card.

    python -m experiments.starter train DATA --out runs/starter
    python -m experiments.starter export DATA --out runs/starter --to NEW_MODEL_FOLDER

DATA holds `panda_mosaics/` and `zurich_patches/`, and for `--tolkach` also `tolkach_patches/`.
`train` runs the whole recipe within each of three outer folds, and then once more for the model itself.
docs/starter-model.md describes them, and gives the hardware, the duration and the results.
"""

import json
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from experiments import starter_scores
from experiments.starter_predictions import PREDICTIONS_FILE, Predictions
from gleason_jax.cli import console
from gleason_jax.memory import keep_freed_memory
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.models.model import Model
from gleason_jax.training.data.cases import assign_folds
from gleason_jax.training.data.cell_store import CellStore, StoredImage
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import TRAIN, DataOptions
from gleason_jax.training.presets import SMALL
from gleason_jax.training.recipe import Reading, Sampling
from gleason_jax.training.system import new_settings, train_fold, train_on_images, train_teachers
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
WITH_TEACHER = SMALL.with_stages(sampling=_SAMPLING.model_dump())
STARTER = WITH_TEACHER.changed({"teacher": None}).with_stages(
    steps=2800, batch=4, sampling={"sheet_cells": 4, "reuse": 1}
)

OUTER_FOLDS = ("outer1", "outer2", "outer3")
FINAL = "final"
_NOTICE = "This is the starter model: trained on under 100 partial biopsies, and not validated for Grade Groups."
_LICENCE = "CC BY-NC-SA 4.0"

Data = Annotated[Path, typer.Argument(help="The folder of the data sets.")]
Parts = Annotated[
    list[str] | None, typer.Option("--part", help="Only these parts, so that parts can run side by side.")
]
WithTeacher = Annotated[bool, typer.Option(help="Distill from a fine-tuned ResNet-18, for longer.")]
Changes = Annotated[str, typer.Option(help="Changes to the recipe, as JSON.")]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)


@dataclass(frozen=True)
class Split:
    training: list[StoredImage]
    held_out: list[StoredImage]


def load_splits(data: Path, recipe: Reading, cache: Path) -> dict[str, Split]:
    """The outer folds depend on the labels alone, so every recipe gets the same ones.

    The final model trains on all but the benign slides of the data's own `tune` split.
    """
    options = DataOptions(mask_scheme="radboud")
    sources = find_sources([data / "panda_mosaics" / "slides.csv", data / "zurich_patches" / "patches.csv"], options)
    store = CellStore(cache, recipe.mpp, recipe.stain_target, options)
    images = list(store.load_all([replace(source, split=TRAIN) for source in sources]))
    is_mosaic = np.array([not source.is_patch for source in sources])
    outer = np.full(len(images), -1)
    outer[is_mosaic] = assign_folds(list(compress(images, is_mosaic)), len(OUTER_FOLDS), seed=0)
    held = {name: outer == fold for fold, name in enumerate(OUTER_FOLDS)}
    held[FINAL] = np.array([source.split != TRAIN and source.grade_group == 0 for source in sources])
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
    """Train the whole system within each outer fold, and then the final model."""
    recipe = (WITH_TEACHER if teacher else STARTER).changed(json.loads(changes))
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
    recipe = (WITH_TEACHER if teacher or teacher_only else STARTER).changed(json.loads(changes))
    with console.reporting_errors(), console.task_progress() as on_progress:
        splits = load_splits(data, recipe, cache or out / "cells")
        for part in parts or OUTER_FOLDS:
            workspace = Workspace(out / part, checkpoint_every=500, workers=workers, on_progress=on_progress)
            workspace.claim("run", {"recipe": recipe.model_dump(mode="json")})
            training, predictions = splits[part].training, Predictions(splits[part].held_out, data)
            if teacher_only:
                predictions.add_teacher(*train_teachers(0, training, workspace, recipe))
            else:
                members = train_fold(0, training, (), workspace, recipe)
                predictions.add_patches(Model(new_settings(workspace, recipe, training, None), members))
            predictions.save(workspace.out)


@app.command()
def report(out: Annotated[Path, typer.Option()]) -> None:
    """Print the held-out figures of a run of `train` or `trial`."""
    print(json.dumps(_figures(out), indent=2))


@app.command()
def export(
    data: Data,
    out: Annotated[Path, typer.Option()],
    to: Annotated[Path, typer.Option()],
    tolkach: Annotated[bool, typer.Option(help="Score other hospitals' patches. Only for a frozen recipe.")] = False,
) -> None:
    """Save the final model with 16-bit kernels, its licence and its figures."""
    with console.reporting_errors():
        model = load_model(out / FINAL).with_settings(name="starter", notice=_NOTICE, licence=_LICENCE)
        halved = [{name: a.astype(np.float16) if a.ndim > 1 else a for name, a in w.items()} for w in model.members]
        model = replace(model, members=tuple(halved))
        figures = _figures(out)
        if tolkach:
            figures["tolkach"] = starter_scores.score_tolkach(model, data, out / "cells")
        save_model(model.with_provenance(figures), to)
        print(json.dumps(figures, indent=2))


def _figures(out: Path) -> dict[str, object]:
    groups = {"outer_folds": "outer*", "benign_tune_slides": FINAL}
    files = {name: sorted(out.glob(f"{pattern}/{PREDICTIONS_FILE}")) for name, pattern in groups.items()}
    figures = {name: starter_scores.summarize(found) for name, found in files.items() if found}
    if "benign_tune_slides" in figures:
        figures["benign_tune_slides"] = figures["benign_tune_slides"]["slides"]
    return dict(figures)


if __name__ == "__main__":
    keep_freed_memory()
    app()

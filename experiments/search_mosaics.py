"""A search on the mosaics, and its winner retrained beside other architectures at the same budget.

    python -m experiments.search_mosaics DATA --out runs/search-mosaics

The search and all training stay within the first outer fold of `experiments.mosaics`, whose held-out patches give
the figures. It takes about half an hour on one core; docs/search.md has the results.
"""

import functools
import json
from pathlib import Path
from typing import Annotated

import typer

from experiments import mosaic_scores, mosaics
from experiments.mosaic_predictions import PREDICTIONS_FILE, Predictions
from gleason_jax.cli import console
from gleason_jax.common.files import write_json
from gleason_jax.common.memory import keep_freed_memory
from gleason_jax.models.model import Model
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.search.data import split_images
from gleason_jax.search.outputs import write_outputs
from gleason_jax.search.run import find_architecture
from gleason_jax.search.settings import SMALL
from gleason_jax.search.speed import time_biopsy
from gleason_jax.training.system import new_settings, train_fold
from gleason_jax.training.workspace import Workspace

SEARCH = SMALL.changed({"stage": {"steps": 2000, "sampling": mosaics.FROM_SCRATCH.stage_of(0).sampling.model_dump()}})
RETRAINING = mosaics.FROM_SCRATCH.with_stages(steps=1000)


def main(data: mosaics.Data, out: Annotated[Path, typer.Option()], cache: Path | None = None) -> None:
    keep_freed_memory()
    with console.reporting_errors(), console.task_progress() as on_progress:
        split = mosaics.load_splits(data, RETRAINING, cache or out / "cells")[mosaics.OUTER_FOLDS[0]]
        sheets, workspace = split_images(split.training, SEARCH), Workspace(out / "search", on_progress=on_progress)
        outcome = find_architecture(sheets, workspace, SEARCH)
        write_outputs(outcome, sheets, workspace, SEARCH)
        rivals = {
            "winner": outcome.winner,
            "starter": Architecture(RETRAINING.architecture.kernels, SEARCH.width),
            "plain": Architecture(width=SEARCH.width),
            **{f"random{seed}": Architecture.random(seed, SEARCH.width) for seed in (1, 2, 3)},
        }
        for name, architecture in rivals.items():
            if not (out / name / PREDICTIONS_FILE).exists():
                _retrain(architecture, split, data, Workspace(out / name, on_progress=on_progress))
        times = time_biopsy(list(rivals.values()), SEARCH, functools.partial(on_progress, "Timing"))
    results = {
        name: {
            "kernels": architecture.kernels,
            "slides_per_hour": round(3600 / seconds),
            **mosaic_scores.summarize([out / name / PREDICTIONS_FILE])["patches"],
            "kappa_less_the_winners": mosaic_scores.kappa_difference(
                out / name / PREDICTIONS_FILE, out / "winner" / PREDICTIONS_FILE
            ),
        }
        for (name, architecture), (seconds, _) in zip(rivals.items(), times, strict=True)
    }
    write_json(out / "results.json", results)
    print(json.dumps(results, indent=2))


def _retrain(architecture: Architecture, split: mosaics.Split, data: Path, workspace: Workspace) -> None:
    recipe, predictions = RETRAINING.changed({"architecture": architecture}), Predictions(split.held_out, data)
    workspace.claim("run", {"recipe": recipe})
    members = train_fold(0, split.training, (), workspace, recipe)
    predictions.add_patches(Model(new_settings(workspace, recipe, split.training, None), members))
    predictions.save(workspace.out)


if __name__ == "__main__":
    typer.run(main)

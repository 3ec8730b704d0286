"""Training from Python."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from gleason_jax.api.arguments import AnyPath, AnyPaths, as_locations, as_names
from gleason_jax.common.errors import UsageError
from gleason_jax.common.extras import needing_extra
from gleason_jax.common.locations import Location
from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.evaluation.writing import write_figures
from gleason_jax.models.folder import STARTER, load_model
from gleason_jax.models.model import Model
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.hosts import join_processes
from gleason_jax.training.presets import load_recipe
from gleason_jax.training.recipe import Recipe, read_settings

if TYPE_CHECKING:
    from gleason_jax.training.workspace import OnProgress, Workspace


@dataclass(frozen=True)
class TrainedModel:
    """A saved model. It stands for its folder wherever a model is asked for."""

    folder: Path
    # The figures on held-out cases, beside those of the model that it started from or else of the starter.
    comparison: dict[str, Any] = field(repr=False)
    model: Model = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    data: AnyPaths,
    out: AnyPath,
    *,
    start: AnyPath | None = None,
    pretraining_data: AnyPaths = (),
    mpp: float | None = None,
    mask_scheme: str | None = None,
    labels: Mapping[str, str] | None = None,
    without: str | Iterable[str] = (),
    keep_weak: bool = False,
    cache: AnyPath | None = None,
    recipe: AnyPath | None = None,
    encoder: AnyPath | None = None,
    architecture: AnyPath | None = None,
    width: float | None = None,
    steps: int | None = None,
    folds: int | None = None,
    batch: int | None = None,
    checkpoint_every: int = 500,
    workers: int | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    on_progress: "OnProgress" = lambda _what, _done, _total: None,
    on_note: Callable[[str], None] = lambda _text: None,
) -> TrainedModel | None:
    """The `gleason-jax train` command as one call, with `start` for its `--from`. The same call again resumes.

    Of several processes, only the first gets the model. `on_note` is told what will be trained, and for how long.
    """
    workspace = new_workspace(out, cache, checkpoint_every, workers, on_progress, without, keep_weak, on_note)
    from gleason_jax.training import system

    # Before any other use of JAX.
    join_processes(coordinator, processes, process_id)
    paths, options = as_locations(data), DataOptions(mpp, mask_scheme, labels or {})
    parent = None if start is None else noted_model(start, workspace)
    changes = RecipeChanges(architecture, width, steps, folds, batch, encoder, is_fine_tuning=parent is not None)
    model = system.train(
        paths,
        workspace,
        load_recipe(os.fspath(recipe)) if recipe else None,
        options,
        pretraining_data=as_locations(pretraining_data),
        start=parent,
        adjust=changes.applied_to,
    )
    return scored(model, parent, paths, workspace, options)


@dataclass(frozen=True)
class RecipeChanges:
    """The options that overrule a recipe."""

    architecture: AnyPath | None = None
    width: float | None = None
    steps: int | None = None
    folds: int | None = None
    batch: int | None = None
    encoder: AnyPath | None = None
    is_fine_tuning: bool = False

    def applied_to(self, recipe: Recipe) -> Recipe:
        if self.is_fine_tuning and (self.architecture or self.width):
            raise UsageError("A fine-tuned model keeps its architecture and width. To change them, use distill.")
        if self.encoder:
            recipe = recipe.with_encoder(os.fspath(self.encoder))
        if self.architecture:
            recipe = recipe.changed({"architecture": read_settings(Path(self.architecture))})
        if self.width is not None:
            recipe = recipe.changed({"architecture": {"width": self.width}})
        if self.folds is not None:
            recipe = recipe.changed({"folds": self.folds})
        stages = {name: value for name in ("steps", "batch") if (value := getattr(self, name)) is not None}
        return recipe.with_stages(**stages) if stages else recipe


def new_workspace(
    out: AnyPath,
    cache: AnyPath | None,
    checkpoint_every: int,
    workers: int | None,
    on_progress: "OnProgress",
    without: str | Iterable[str],
    keep_weak: bool,
    on_note: Callable[[str], None],
) -> "Workspace":
    """Everything that learns starts here."""
    with needing_extra("train", "Training"):
        from gleason_jax.training.workspace import Workspace

    patterns = tuple(name.upper() for name in as_names(without))
    if unknown := set(patterns) - set(CLASSES[1:]):
        raise UsageError(f"--without is {min(unknown)}; it must be GP3, GP4 or GP5.")
    if checkpoint_every < 1:
        raise UsageError(f"--checkpoint-every is {checkpoint_every}; it must be at least 1.")
    cells = None if cache is None else Path(cache)
    return Workspace(Path(out), cells, checkpoint_every, workers, on_progress, patterns, keep_weak, on_note)


def noted_model(folder: AnyPath, workspace: "Workspace") -> Model:
    """A model to learn from. What its notice says will hold for the new one too."""
    model = load_model(Path(folder))
    if model.settings.notice:
        workspace.on_note(model.settings.notice)
    return model


def scored(
    model: Model | None, before: Model | None, data: Sequence[Location], workspace: "Workspace", options: DataOptions
) -> TrainedModel | None:
    """Scores a new model beside `before`, or else the starter. Of several processes, only the first does."""
    from gleason_jax.training.comparison import compare_trained

    if model is None or jax.process_index():
        return None
    workspace.on_note(f"The model is saved in {workspace.out}. Scoring it on held-out cases.")
    return compared(model, compare_trained(model, before or load_model(STARTER), data, workspace, options), workspace)


def compared(model: Model, comparison: dict[str, Any], workspace: "Workspace") -> TrainedModel:
    """Stores the comparison beside the model."""
    write_figures(workspace.folder / "comparison.json", comparison)
    return TrainedModel(workspace.out, comparison, model)

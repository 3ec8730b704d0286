"""`gleason-jax train`, `tune`, `distill` and `recalibrate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gleason_jax.cli import console, summaries
from gleason_jax.cli.learning_options import (
    Cache,
    CheckpointEvery,
    KeepWeak,
    Labels,
    MaskScheme,
    Mpp,
    Out,
    Steps,
    Width,
    Without,
    Workers,
    data_options,
    open_workspace,
    option,
)
from gleason_jax.common.errors import UsageError

if TYPE_CHECKING:
    from gleason_jax.models.model import Model
    from gleason_jax.training.data.source import DataOptions
    from gleason_jax.training.recipe import Recipe
    from gleason_jax.training.workspace import Workspace


Data = Annotated[list[Path], typer.Argument(help="Tables, folders of slides or of classes, PANDA or SICAPv2.")]
Start = Annotated[str | None, typer.Option("--from", help="Fine-tune this model folder, or 'starter'.")]
RecipeName = Annotated[
    str | None, option("Recipe", "cpu, gpu, starter, modern, small, fine-tune, paper, or a JSON or TOML file.")
]
Encoder = Annotated[str | None, option("Recipe", "The teacher: a vision transformer's hub name or folder.")]
ArchitectureFile = Annotated[Path | None, option("Recipe", "A JSON file with 'kernels' and 'width'.")]
Coordinator = Annotated[str | None, option("Machines", "HOST:PORT of process 0, to train on several hosts.")]
Processes = Annotated[int | None, option("Machines", "How many processes take part. Slurm's by default.", min=1)]
ProcessId = Annotated[int | None, option("Machines", "This process's number, from 0. Slurm's by default.", min=0)]


def train(
    data: Data,
    out: Out,
    start: Start = None,
    pretraining_data: Annotated[list[Path] | None, option("Data", "Other cases, for pre-training alone.")] = None,
    mpp: Mpp = None,
    mask_scheme: MaskScheme = None,
    labels: Labels = None,
    without: Without = None,
    keep_weak: KeepWeak = False,
    cache: Cache = None,
    recipe: RecipeName = None,
    encoder: Encoder = None,
    architecture: ArchitectureFile = None,
    width: Width = None,
    steps: Steps = None,
    checkpoint_every: CheckpointEvery = 500,
    workers: Workers = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train networks and their second stage, from graded or outlined slides to a model folder.

    Without --recipe, it picks one that suits the device and the data, and says how long that will take.
    """
    with open_workspace(out, cache, checkpoint_every, workers, without=without, keep_weak=keep_weak) as workspace:
        from gleason_jax.training.hosts import join_processes

        # Before any other use of JAX.
        join_processes(coordinator, processes, process_id)
        from gleason_jax.training import system
        from gleason_jax.training.presets import load_recipe

        model = system.train(
            data,
            workspace,
            load_recipe(recipe) if recipe else None,
            data_options(mpp, mask_scheme, labels),
            pretraining_data=pretraining_data or (),
            start=_model(start) if start else None,
            adjust=lambda chosen: _adjusted(chosen, architecture, width, steps, bool(start), encoder),
        )
    _summarize(model, start, data, workspace, data_options(mpp, mask_scheme, labels))


def tune(
    data: Data,
    out: Out,
    trials: Annotated[int, typer.Option(min=1, help="Trials in all, counting those already done.")] = 20,
    start: Start = None,
    mpp: Mpp = None,
    mask_scheme: MaskScheme = None,
    labels: Labels = None,
    without: Without = None,
    keep_weak: KeepWeak = False,
    cache: Cache = None,
    recipe: RecipeName = None,
    architecture: ArchitectureFile = None,
    width: Width = None,
    steps: Steps = None,
    checkpoint_every: CheckpointEvery = 500,
    workers: Workers = None,
) -> None:
    """Search for the optimizer's and the augmentation's settings, and write a recipe for train."""
    from gleason_jax.training import tuning

    with open_workspace(out, cache, checkpoint_every, workers, without=without, keep_weak=keep_weak) as workspace:
        chosen = _recipe(recipe, architecture, width, steps, is_fine_tuning=bool(start))
        options = data_options(mpp, mask_scheme, labels)
        _, loss = tuning.tune(data, workspace, chosen, trials, options, _model(start) if start else None)
    console.out.print(console.printable(f"Best held-out loss: {loss:.4f}. Train with --recipe {out / 'recipe.json'}"))


def distill(
    data: Data,
    out: Out,
    teacher: Annotated[str, typer.Option(help="The model folder to learn from, or 'starter'.", show_default=False)],
    mpp: Mpp = None,
    mask_scheme: MaskScheme = None,
    labels: Labels = None,
    without: Without = None,
    keep_weak: KeepWeak = False,
    cache: Cache = None,
    recipe: RecipeName = "small",
    architecture: ArchitectureFile = None,
    width: Width = None,
    steps: Steps = None,
    checkpoint_every: CheckpointEvery = 500,
    workers: Workers = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Teach one small network to give an ensemble's output. The slides need no labels."""
    with open_workspace(out, cache, checkpoint_every, workers, without=without, keep_weak=keep_weak) as workspace:
        from gleason_jax.training.hosts import join_processes

        # Before any other use of JAX.
        join_processes(coordinator, processes, process_id)
        from gleason_jax.training import distillation

        chosen, options = _recipe(recipe, architecture, width, steps), data_options(mpp, mask_scheme, labels)
        model = distillation.distill(_model(teacher), data, workspace, chosen, options)
    _summarize(model, teacher, data, workspace, options)


def recalibrate(
    data: Annotated[list[Path], typer.Argument(help="Results folders, or tables with 'slide' and 'grade' columns.")],
    out: Annotated[Path, typer.Option(help="The new model folder.", show_default=False)],
    model: Annotated[str, typer.Option(help="The model folder to start from, or 'starter'.")] = "starter",
    reference: Annotated[
        Path | None, typer.Option(help="The true grades, for results folders. Default: those of their manifests.")
    ] = None,
    mpp: Mpp = None,
    keep_weak: KeepWeak = False,
) -> None:
    """Refit a model's thresholds and SVM to your own slide grades. The networks stay as they are."""
    with open_workspace(out, keep_weak=keep_weak) as workspace:
        from gleason_jax.evaluation.calibration_results import stored_graded_slides
        from gleason_jax.slides.folders import RESULTS_MARKER
        from gleason_jax.training import recalibration
        from gleason_jax.training.calibration_slides import map_graded_slides

        recalibration.check_start(before := _model(model), workspace)
        is_results = [(path / RESULTS_MARKER).is_file() for path in data]
        if any(is_results) and not all(is_results):
            raise UsageError("Give either results folders or tables of slides. A folder's grades go in --reference.")
        if reference or any(is_results):
            slides = stored_graded_slides(before, data, reference)
        else:
            slides = map_graded_slides(before, data, data_options(mpp, None, None), workspace.on_progress)
        result, comparison = recalibration.recalibrate(before, slides, workspace)
    summaries.print_left_out(slides.left_out)
    summaries.print_second_stage(result)
    summaries.print_threshold_changes(before, result)
    _conclude(result, comparison, workspace)


def _model(name: str) -> "Model":
    from gleason_jax.models.folder import load_model

    model = load_model(name)
    if model.settings.notice:
        console.err.print(console.printable(model.settings.notice), style="yellow")
    return model


def _recipe(
    name: str | None, architecture: Path | None, width: float | None, steps: int | None, is_fine_tuning: bool = False
) -> "Recipe":
    from gleason_jax.training.presets import load_recipe

    recipe = load_recipe(name or ("fine-tune" if is_fine_tuning else "modern"))
    return _adjusted(recipe, architecture, width, steps, is_fine_tuning)


def _adjusted(
    recipe: "Recipe",
    architecture: Path | None,
    width: float | None,
    steps: int | None,
    is_fine_tuning: bool,
    encoder: str | None = None,
) -> "Recipe":
    from gleason_jax.training.recipe import read_settings

    if is_fine_tuning and (architecture or width):
        raise UsageError("A fine-tuned model keeps its architecture and width. To change them, use distill.")
    if encoder:
        recipe = recipe.with_encoder(encoder)
    if architecture:
        recipe = recipe.changed({"architecture": read_settings(architecture)})
    if width is not None:
        recipe = recipe.changed({"architecture": {"width": width}})
    return recipe.with_stages(steps=steps) if steps else recipe


def _summarize(
    model: "Model | None", before: str | None, data: list[Path], workspace: "Workspace", options: "DataOptions"
) -> None:
    """Scores a new model beside the one named `before`, or else the starter."""
    import jax

    from gleason_jax.models.folder import STARTER, load_model
    from gleason_jax.training.comparison import compare_trained

    if model is None or jax.process_index():
        return
    with console.reporting_errors(), console.task_progress() as on_progress:
        console.err.print(console.printable(f"The model is saved in {workspace.out}. Scoring it on held-out cases."))
        workspace = replace(workspace, on_progress=on_progress)
        comparison = compare_trained(model, load_model(before or STARTER), data, workspace, options)
    summaries.print_network_scores(model)
    summaries.print_second_stage(model)
    _conclude(model, comparison, workspace)


def _conclude(model: "Model", comparison: dict[str, Any], workspace: "Workspace") -> None:
    from gleason_jax.evaluation.writing import write_figures

    write_figures(workspace.folder / "comparison.json", comparison)
    summaries.print_held_out(comparison)
    summaries.print_saved(model, workspace.out)

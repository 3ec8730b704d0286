"""`gleason-jax train`, `tune`, `distill` and `recalibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gleason_jax.cli import console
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
    from gleason_jax.training.recipe import Recipe


Data = Annotated[list[Path], typer.Argument(help="Tables, folders of slides or of classes, PANDA or SICAPv2.")]
Start = Annotated[str | None, typer.Option("--from", help="Fine-tune this model folder, or 'starter'.")]
RecipeName = Annotated[str | None, option("Recipe", "modern, small, fine-tune, paper, or a JSON or TOML file.")]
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
    architecture: ArchitectureFile = None,
    width: Width = None,
    steps: Steps = None,
    checkpoint_every: CheckpointEvery = 500,
    workers: Workers = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train networks and their second stage, from annotated slides to a model folder."""
    with open_workspace(out, cache, checkpoint_every, workers, without=without, keep_weak=keep_weak) as workspace:
        from gleason_jax.training.hosts import join_processes

        # Before any other use of JAX.
        join_processes(coordinator, processes, process_id)
        from gleason_jax.training import system

        model = system.train(
            data,
            workspace,
            _recipe(recipe, architecture, width, steps, is_fine_tuning=bool(start)),
            data_options(mpp, mask_scheme, labels),
            pretraining_data=pretraining_data or (),
            start=_model(start) if start else None,
        )
    _summarize(model, out)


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
    _summarize(model, out)


def recalibrate(
    data: Annotated[list[Path], typer.Argument(help="Tables with 'slide' and 'grade' columns.")],
    out: Annotated[Path, typer.Option(help="The new model folder.", show_default=False)],
    model: Annotated[str, typer.Option(help="The model folder to start from, or 'starter'.")] = "starter",
    mpp: Mpp = None,
    keep_weak: KeepWeak = False,
) -> None:
    """Refit a model's thresholds and SVM to your own slide grades. The networks stay as they are."""
    from gleason_jax.training import recalibration

    with open_workspace(out, keep_weak=keep_weak) as workspace:
        result, left_out = recalibration.recalibrate(_model(model), data, workspace, data_options(mpp, None, None))
    for slide, reason in left_out.items():
        console.out.print(console.printable(f"Left out {slide}: {reason}"), style="yellow")
    _summarize(result, out, topics=("second_stage",))


def _model(name: str) -> "Model":
    from gleason_jax.models.folder import STARTER, load_model

    model = load_model(STARTER if name == "starter" and not Path(name).exists() else name)
    if model.settings.notice:
        console.err.print(console.printable(model.settings.notice), style="yellow")
    return model


def _recipe(
    name: str | None, architecture: Path | None, width: float | None, steps: int | None, is_fine_tuning: bool = False
) -> "Recipe":
    from gleason_jax.training.presets import load_recipe
    from gleason_jax.training.recipe import read_settings

    if is_fine_tuning and (architecture or width):
        raise UsageError("A fine-tuned model keeps its architecture and width. To change them, use distill.")
    recipe = load_recipe(name or ("fine-tune" if is_fine_tuning else "modern"))
    if architecture:
        recipe = recipe.changed({"architecture": read_settings(architecture)})
    if width is not None:
        recipe = recipe.changed({"architecture": {"width": width}})
    return recipe.with_stages(steps=steps) if steps else recipe


def _summarize(
    model: "Model | None",
    out: Path,
    topics: tuple[str, ...] = ("held_out_cells", "tune_cells", "test_cells", "second_stage"),
) -> None:
    if model is None:
        return
    for topic in topics:
        if isinstance(figures := model.settings.provenance.get(topic), dict):
            text = ", ".join(f"{name} {value}" for name, value in figures.items() if value is not None)
            console.out.print(console.printable(f"{topic}: {text}".replace("_", " ")))
            if figures.get("composites"):
                console.out.print("The second stage's figures are optimistic: they rest on composite slides.")
    if model.settings.notice:
        console.out.print(console.printable(model.settings.notice), style="yellow")
    if model.svm is None:
        console.out.print("Some grades have too few slides for an SVM, so this model grades by the ISUP rule.")
    console.out.print(
        console.printable(f"Saved {model.label}, in the {model.settings.context} context. Use it with --model {out}")
    )

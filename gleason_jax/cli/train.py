"""`gleason-jax train`, `tune`, `distill` and `recalibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gleason_jax.api.arguments import as_locations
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
    label_names,
    open_workspace,
    option,
    print_note,
)
from gleason_jax.common.errors import UsageError
from gleason_jax.common.memory import keep_freed_memory

if TYPE_CHECKING:
    from gleason_jax.api.training import TrainedModel
    from gleason_jax.training.recipe import Recipe


Data = Annotated[list[str], typer.Argument(help="Tables, folders of slides or of classes, PANDA or SICAPv2.")]
Start = Annotated[str | None, typer.Option("--from", metavar="PATH", help="Fine-tune this model folder, or 'starter'.")]
RecipeName = Annotated[
    str | None, option("Recipe", "cpu, gpu, starter, modern, small, fine-tune, paper, or a JSON or TOML file.")
]
Encoder = Annotated[str | None, option("Recipe", "The teacher: a vision transformer's hub name or folder.")]
ArchitectureFile = Annotated[Path | None, option("Recipe", "A JSON file with 'kernels' and 'width'.")]
Folds = Annotated[int | None, option("Recipe", "Parts that the cases are split into. Each is held out once.", min=2)]
Batch = Annotated[int | None, option("Recipe", "Examples a step, over all devices. Fewer need less memory.", min=1)]
Coordinator = Annotated[str | None, option("Machines", "Process 0, to train on several hosts.", metavar="HOST:PORT")]
Processes = Annotated[int | None, option("Machines", "How many processes take part. Slurm's by default.", min=1)]
ProcessId = Annotated[int | None, option("Machines", "This process's number, from 0. Slurm's by default.", min=0)]


def train(
    data: Data,
    out: Out,
    start: Start = None,
    pretraining_data: Annotated[
        list[str] | None, option("Data", "Other cases, for pre-training alone.", metavar="PATH")
    ] = None,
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
    folds: Folds = None,
    batch: Batch = None,
    checkpoint_every: CheckpointEvery = 500,
    workers: Workers = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train networks and their second stage, from graded or outlined slides to a model folder.

    Without --recipe, it picks one that suits the device and the data, and says how long that will take.

    Example: gleason-jax train archive.csv --from starter --out my-model

    Example: gleason-jax train outlined-slides/ --recipe modern --folds 2 --batch 8 --out my-model
    """
    keep_freed_memory()
    import gleason_jax

    with console.reporting_errors(), console.task_progress() as on_progress:
        trained = gleason_jax.train(
            data,
            out,
            start=start,
            pretraining_data=pretraining_data or (),
            mpp=mpp,
            mask_scheme=mask_scheme,
            labels=label_names(labels),
            without=without or (),
            keep_weak=keep_weak,
            cache=cache,
            recipe=recipe,
            encoder=encoder,
            architecture=architecture,
            width=width,
            steps=steps,
            folds=folds,
            batch=batch,
            checkpoint_every=checkpoint_every,
            workers=workers,
            coordinator=coordinator,
            processes=processes,
            process_id=process_id,
            on_progress=on_progress,
            on_note=print_note,
        )
    _summarize(trained)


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
    """Search for the optimizer's and the augmentation's settings, and write a recipe for train.

    Example: gleason-jax tune annotated-slides.csv --trials 20 --out runs/tuning
    """
    with open_workspace(out, cache, checkpoint_every, workers, without=without, keep_weak=keep_weak) as workspace:
        from gleason_jax.api.training import noted_model
        from gleason_jax.training import tuning

        chosen = _recipe(recipe, architecture, width, steps, is_fine_tuning=bool(start))
        options = data_options(mpp, mask_scheme, labels)
        _, loss = tuning.tune(
            as_locations(data), workspace, chosen, trials, options, noted_model(start, workspace) if start else None
        )
    console.out.print(console.printable(f"Best held-out loss: {loss:.4f}. Train with --recipe {out / 'recipe.json'}"))


def distill(
    data: Data,
    out: Out,
    teacher: Annotated[
        str, typer.Option(metavar="PATH", help="The model folder to learn from, or 'starter'.", show_default=False)
    ],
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
    """Teach one small network to give an ensemble's output. The slides need no labels.

    Example: gleason-jax distill slides/ --teacher my-ensemble --out small-model
    """
    with open_workspace(out, cache, checkpoint_every, workers, without=without, keep_weak=keep_weak) as workspace:
        from gleason_jax.training.hosts import join_processes

        # Before any other use of JAX.
        join_processes(coordinator, processes, process_id)
        from gleason_jax.api.training import noted_model, scored
        from gleason_jax.training import distillation

        chosen, options = _recipe(recipe, architecture, width, steps), data_options(mpp, mask_scheme, labels)
        before, paths = noted_model(teacher, workspace), as_locations(data)
        trained = scored(
            distillation.distill(before, paths, workspace, chosen, options), before, paths, workspace, options
        )
    _summarize(trained)


def recalibrate(
    data: Annotated[list[str], typer.Argument(help="Results folders, or tables with 'slide' and 'grade' columns.")],
    out: Annotated[Path, typer.Option(help="The new model folder.", show_default=False)],
    model: Annotated[
        str, typer.Option(metavar="PATH", help="The model folder to start from, or 'starter'.")
    ] = "starter",
    reference: Annotated[
        Path | None, typer.Option(help="The true grades, for results folders. Default: those of their manifests.")
    ] = None,
    mpp: Mpp = None,
    keep_weak: KeepWeak = False,
) -> None:
    """Refit a model's thresholds and SVM to your own slide grades. The networks stay as they are.

    Example: gleason-jax recalibrate results --reference truth.csv --out recalibrated-model
    """
    with open_workspace(out, keep_weak=keep_weak) as workspace:
        from gleason_jax.api.training import compared, noted_model
        from gleason_jax.evaluation.calibration_results import stored_graded_slides
        from gleason_jax.slides.folders import RESULTS_MARKER
        from gleason_jax.training import recalibration
        from gleason_jax.training.calibration_slides import map_graded_slides

        recalibration.check_start(before := noted_model(model, workspace), workspace)
        paths = as_locations(data)
        is_results = [isinstance(path, Path) and (path / RESULTS_MARKER).is_file() for path in paths]
        if any(is_results) and not all(is_results):
            raise UsageError("Give either results folders or tables of slides. A folder's grades go in --reference.")
        if reference or any(is_results):
            slides = stored_graded_slides(before, list(map(Path, data)), reference)
        else:
            slides = map_graded_slides(before, paths, data_options(mpp, None, None), workspace.on_progress)
        trained = compared(*recalibration.recalibrate(before, slides, workspace), workspace)
    summaries.print_left_out(slides.left_out)
    summaries.print_second_stage(trained.model)
    summaries.print_threshold_changes(before, trained.model)
    _conclude(trained)


def _recipe(
    name: str | None, architecture: Path | None, width: float | None, steps: int | None, is_fine_tuning: bool = False
) -> "Recipe":
    from gleason_jax.api.training import RecipeChanges
    from gleason_jax.training.presets import load_recipe

    recipe = load_recipe(name or ("fine-tune" if is_fine_tuning else "modern"))
    return RecipeChanges(architecture, width, steps, is_fine_tuning=is_fine_tuning).applied_to(recipe)


def _summarize(trained: "TrainedModel | None") -> None:
    if trained:
        summaries.print_network_scores(trained.model)
        summaries.print_second_stage(trained.model)
        _conclude(trained)


def _conclude(trained: "TrainedModel") -> None:
    summaries.print_held_out(trained.comparison)
    summaries.print_saved(trained.model, trained.folder)

"""`gleason-jax grade`, `regrade`, `merge`, `drop` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gleason_jax.cli import console
from gleason_jax.common.vocabulary import NOT_A_DEVICE, Context, Precision

if TYPE_CHECKING:
    from gleason_jax import Run

SLIDES_LISTED = 20
_VOLUME = "Many slides"

Out = Annotated[Path, typer.Option(help="Folder for the tables, heatmaps and overlays.", show_default=False)]
Results = Annotated[Path, typer.Argument(help="The --out folder of gleason-jax grade.")]
ModelFolder = Annotated[Path | None, typer.Option(help="A model folder, or 'starter'. Default: starter.")]
FallbackMpp = Annotated[float | None, typer.Option(help="µm per pixel for slides whose own is missing or absurd.")]
Inputs = Annotated[list[str], typer.Argument(help="Slides, folders, or tables with a 'slide' column. URLs too.")]
PrecisionChoice = Annotated[Precision | None, typer.Option(help="Default: the fastest safe one on this device.")]
Resume = Annotated[bool, typer.Option(help="Keep the results that --out has.", rich_help_panel=_VOLUME)]
ShardChoice = Annotated[
    str | None, typer.Option(metavar="I/N", help="Take only the Ith of N parts.", rich_help_panel=_VOLUME)
]
Timeout = Annotated[float, typer.Option(help="Seconds that reading may stall.", rich_help_panel=_VOLUME)]


def grade(
    inputs: Inputs,
    out: Out,
    model: ModelFolder = None,
    mpp: FallbackMpp = None,
    context: Annotated[Context | None, typer.Option(help="What the network sees. Default: the model's choice.")] = None,
    precision: PrecisionChoice = None,
    resume: Resume = True,
    shard: ShardChoice = None,
    ray: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster, or 'auto'.", rich_help_panel=_VOLUME)
    ] = None,
    timeout: Timeout = 120,
) -> None:
    """Grade slides. Exits with 1 if any slide failed, and with 2 for a usage error.

    Example: gleason-jax grade slides/ --out results

    Example: gleason-jax grade cases.csv --model my-model --out results --shard 1/8
    """
    with console.reporting_errors(), console.stoppable():
        from gleason_jax import Grader

        grader = Grader(model, context, precision)
        with console.task_progress() as report:
            run = grader.grade(
                inputs,
                out,
                mpp=mpp,
                on_progress=lambda done, total: report("Grading", round(done, 6), total),
                resume=resume,
                shard=shard,
                ray=ray,
                timeout=timeout,
            )
    _conclude(run, grader.model.settings.notice)


def regrade(
    results: Results,
    model: ModelFolder = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the new results. Default: in place.")] = None,
) -> None:
    """Apply a model's thresholds and SVM to stored heatmaps, without the slides or the networks.

    Example: gleason-jax regrade results --model recalibrated-model
    """
    import gleason_jax
    from gleason_jax.models.folder import STARTER, load_model

    with console.reporting_errors(), console.stoppable():
        run = gleason_jax.regrade(results, model, out)
    _conclude(run, load_model(model or STARTER).settings.notice)


def merge(results: Results) -> None:
    """Write the tables anew from all runs and shards. Exits with 1 if a shard is missing or a slide failed.

    Example: gleason-jax merge results
    """
    import gleason_jax

    with console.reporting_errors():
        run = gleason_jax.merge(results)
    _conclude(run)


def drop(
    results: Results,
    slides: Annotated[list[str], typer.Argument(help="Paths or file names of slides, or a folder that held them.")],
) -> None:
    """Take slides out of the tables and their cases. Grading a slide again brings it back.

    Example: gleason-jax drop results wrong-patient.svs
    """
    import gleason_jax

    with console.reporting_errors():
        dropped = gleason_jax.drop(results, slides)
    for result in dropped[:SLIDES_LISTED]:
        console.out.print(console.printable(f"{result.slide}: dropped. It was {result.grade or result.status}."))
    console.out.print(f"Rows dropped: {len(dropped)}.")


def demo(out: Out) -> None:
    """Draw a synthetic biopsy and grade it, to try the tool without a slide.

    Example: gleason-jax demo --out results
    """
    import gleason_jax

    with console.reporting_errors():
        slide = gleason_jax.draw_biopsy(out / "synthetic_biopsy.tiff")
    console.out.print(console.printable(f"{slide} is synthetic: a drawing, not tissue. Its grade means nothing."))
    grade([str(slide)], out)


def _conclude(run: "Run", notice: str = "") -> None:
    is_short = len(run.slides) <= SLIDES_LISTED
    for result in run.slides if is_short else run.failed[:SLIDES_LISTED]:
        style = {"graded": None, "failed": "red"}.get(result.status, "yellow")
        console.out.print(console.printable(f"{result.slide}: {result.summary}"), style=style)
    console.out.print(run.summary)
    if run.seconds:
        kept = f" {run.kept} kept from earlier runs." * bool(run.kept)
        limit = f" {run.compile_seconds:.1f} s of it was compiling, and the limit was {run.limit}." * bool(run.limit)
        console.out.print(f"It took {run.seconds:.1f} s.{limit}{kept}")
    for remark in run.remarks:
        console.out.print(console.printable(remark), style="yellow")
    console.out.print(
        console.printable(f"Table: {run.table}. To see the slides: gleason-jax report {run.table.parent}")
    )
    console.out.print(console.printable(f"{notice} {NOT_A_DEVICE}".strip()), style="yellow")
    raise typer.Exit(1 if run.failed else 0)

"""`gleason-jax grade` and `gleason-jax demo`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gleason_jax.cli import console
from gleason_jax.vocabulary import GRADES, NOT_A_DEVICE, Context, Precision

if TYPE_CHECKING:
    from gleason_jax import Run, SlideResult

_SLIDES_LISTED = 20

Out = Annotated[Path, typer.Option(help="Folder for grades.csv, heatmaps and overlays.", show_default=False)]


def grade(
    inputs: Annotated[list[Path], typer.Argument(help="Slides, folders, or tables with a 'slide' column.")],
    out: Out,
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: the starter model.")] = None,
    mpp: Annotated[float | None, typer.Option(help="µm per pixel for slides whose own is missing or absurd.")] = None,
    context: Annotated[Context | None, typer.Option(help="What the network sees. Default: the model's choice.")] = None,
    precision: Annotated[Precision | None, typer.Option(help="Default: the fastest safe one on this device.")] = None,
) -> None:
    """Grade slides. Exits with 1 if any slide failed, and with 2 for a usage error."""
    from gleason_jax import Grader

    with console.reporting_errors():
        grader = Grader(model, context, precision)
        with console.task_progress() as report:
            run = grader.grade(
                inputs, out, mpp=mpp, on_progress=lambda done, total: report("Grading", round(done, 6), total)
            )
    _summarize(run)
    console.out.print(console.printable(f"{grader.model.settings.notice} {NOT_A_DEVICE}".strip()), style="yellow")
    raise typer.Exit(1 if run.failed else 0)


def demo(out: Out) -> None:
    """Draw a synthetic biopsy and grade it, to try the tool without a slide."""
    from gleason_jax.slides.synthetic import write_synthetic_biopsy

    slide = out / "synthetic_biopsy.tiff"
    with console.reporting_errors():
        write_synthetic_biopsy(slide)
    console.out.print(console.printable(f"{slide} is synthetic: a drawing, not tissue. Its grade means nothing."))
    grade([slide], out)


def _summarize(run: "Run") -> None:
    is_short = len(run.slides) <= _SLIDES_LISTED
    listed = run.slides if is_short else run.failed[:_SLIDES_LISTED]
    for result in listed:
        style = {"graded": None, "failed": "red"}.get(result.status, "yellow")
        console.out.print(console.printable(f"{result.slide}: {_describe(result)}"), style=style)
    counts = Counter(result.grade or result.status for result in run.slides)
    tally = ", ".join(
        f"{counts[name]} {name}" for name in (*GRADES, "no_tissue", "other_stain", "failed") if counts[name]
    )
    slides = f"{len(run.slides)} slide{'s' * (len(run.slides) != 1)}"
    console.out.print(f"{slides} in {run.seconds:.1f} s ({run.compile_seconds:.1f} s of it compiling): {tally}.")
    console.out.print(console.printable(f"Table: {run.table}. Overlays: {run.table.with_name('overlays')}."))


def _describe(result: "SlideResult") -> str:
    if not (grading := result.grading):
        return f"{result.status}. {result.message}"
    certainty = f"p = {grading.probabilities[grading.grade]:.2f}" if grading.probabilities else "by the ISUP rule"
    text = f"{grading.grade} ({certainty}), {grading.tumor_pct:.0f}% tumor in {result.tissue_mm2:.1f} mm²"
    if not grading.rule_score:
        return text
    patterns = f"GP3 {grading.gp3_pct:.0f}%, GP4 {grading.gp4_pct:.0f}%, GP5 {grading.gp5_pct:.0f}%"
    return f"{text}; {patterns}; ISUP rule {grading.rule_score} ({grading.rule_grade})"

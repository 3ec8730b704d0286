"""`gleason-jax report`, `evaluate` and `reader-study`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gleason_jax.cli import console
from gleason_jax.cli.grade import Results
from gleason_jax.cli.summaries import print_comparison, print_table, say
from gleason_jax.common.errors import UsageError

_NAMED = 5
_LISTED = 20

JsonFile = Annotated[Path | None, typer.Option("--json", help="Write every figure here.")]
Page = Annotated[Path | None, typer.Option("--report", help="Write an HTML page with tables and plots here.")]


def report(
    results: Results,
    detail: Annotated[
        float | None,
        typer.Option(min=0.1, max=8, metavar="UM", help="The tissue's µm per pixel in the pages. Default: 2."),
    ] = None,
    small: Annotated[bool, typer.Option("--small", help="Show only an 8 µm/px picture and the close-ups.")] = False,
    close_ups: Annotated[int, typer.Option(min=0, max=20, help="Close-ups a slide. They are read from the slide.")] = 4,
    model: Annotated[Path | None, typer.Option(help="The model, for results of version 0.1 only.")] = None,
) -> None:
    """Write pages that open offline, and exports for QuPath, into a results folder.

    Example: gleason-jax report results

    Example: gleason-jax report results --small
    """
    from gleason_jax.models.folder import STARTER, load_model
    from gleason_jax.reports.cohort import write_report
    from gleason_jax.reports.tile_folders import USUAL_DETAIL_UM

    with console.reporting_errors(), console.task_progress() as on_progress:
        if small and detail:
            raise UsageError("Give --small or --detail, not both.")
        written = write_report(
            results,
            load_model(model or STARTER),
            close_ups,
            lambda *counts: on_progress("Pages", *counts),
            None if small else detail or USUAL_DETAIL_UM,
        )
    for found, fault, style in (
        (written.missing_pixels, "is not shown in full", "yellow"),
        (written.problems, "has no page", "red"),
    ):
        for slide, cause in list(found.items())[:_NAMED]:
            say(f"{slide} {fault}: {cause}", style)
        if len(found) > _NAMED:
            say(f"So it is with {len(found) - _NAMED:,} more. The pages give each cause.", style)
    if written.unused_tiles:
        say(f"The tiles of an earlier report were kept. Delete {written.unused_tiles} if you do not need them.")
    say(f"Open {written.index}. Slide pages: {written.pages}. Exports: {results / 'qupath'}.")
    raise typer.Exit(1 if written.problems else 0)


def evaluate(
    grades: Annotated[Path, typer.Argument(help="A results folder, or any table with 'slide' and 'grade' columns.")],
    reference: Annotated[
        str, typer.Option(metavar="PATH", help="The true grades, or a panel's reads.", show_default=False)
    ],
    second: Annotated[Path | None, typer.Argument(help="A second run, to compare with the first.")] = None,
    json_file: JsonFile = None,
    page: Page = None,
    by: Annotated[list[str] | None, typer.Option(help="A column of subgroups. Default: site, if there is one.")] = None,
    readers: Annotated[Path | None, typer.Option(help="Other readers' reads, to compare with the model.")] = None,
    grade_column: Annotated[list[str] | None, typer.Option(help="The column to judge, of all runs or of each.")] = None,
    reference_column: Annotated[str | None, typer.Option(help="The reference's column of grades.")] = None,
    model: Annotated[
        list[Path] | None, typer.Option(help="The model that gave the grades, once for each run. Default: starter.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also score slides that the model was trained or calibrated on.")
    ] = False,
    development: Annotated[
        Path | None, typer.Option(help="Results of other cases, to refit the second stage on.")
    ] = None,
    development_reference: Annotated[Path | None, typer.Option(help="Their reads, by reader.")] = None,
) -> None:
    """Compare grades with a reference: agreement, kappa, ROC curves and readers. Of two runs, tell which is better.

    Example: gleason-jax evaluate results --reference truth.csv --report evaluation.html

    Example: gleason-jax evaluate old-results new-results --reference truth.csv
    """
    import gleason_jax

    with console.reporting_errors():
        result = gleason_jax.evaluate(
            grades,
            reference,
            second=second,
            json=json_file,
            report=page,
            by=by or (),
            readers=readers,
            grade_column=grade_column or (),
            reference_column=reference_column,
            model=model or (),
            include_seen=include_seen,
            development=development,
            development_reference=development_reference,
        )
    (_print_two_runs if second else _print_one_run)(result)
    _print_caveats(result)


def _print_one_run(result: Mapping[str, Any]) -> None:
    from gleason_jax.reports.html import format_interval

    say(f"{result['count']:,} slides, {result['tumor_count']:,} of them with tumor. Intervals are 95%.")
    for name in ("agreement", "tumor_agreement", "kappa", "quadratic_kappa"):
        say(f"{name.replace('_', ' ').capitalize()}: {format_interval(result[name])}")
    if apart := result.get("gg4_gg5_apart"):
        say(f"Quadratic kappa with GG4 and GG5 apart: {format_interval(apart['quadratic_kappa'], 4)}")
    if missed := [one["slide"] for one in result["disagreements"] if one["missed_by"]]:
        say(f"Missed cancers: {len(missed):,} ({_first_of(missed)})", "yellow")


def _print_two_runs(result: Mapping[str, Any]) -> None:
    from gleason_jax.evaluation.disagreements import RUNS

    for run, path, models in zip(RUNS, result["runs"], result["models"], strict=True):
        say(f"{run} is {path}" + (f", graded by {', '.join(models)}." if models else "."))
    if wrong := result["disagreements"]:
        more = f". The worst {_LISTED} follow, and all are in --json and --report" * (len(wrong) > _LISTED)
        say("")
        say(f"Slides that disagree with the reference: {len(wrong):,}{more}")
        rows = [
            [one["reference"], *(grade or "not graded" for grade in one["grades"]), one["slide"]]
            for one in wrong[:_LISTED]
        ]
        print_table([["Reference", *RUNS, "Slide"], *rows])
    say("")
    say(f"On {result['count']:,} slides from {result['cases']:,} cases that both graded:")
    print_comparison(result, RUNS, *RUNS)


def _print_caveats(result: Mapping[str, Any]) -> None:
    for reason, names in result["left_out"].items():
        say(f"Left out, {reason}: {len(names)} ({_first_of(names)})", "yellow")
    if result["includes_seen"] and (seen := result["seen_in_training"]):
        say(f"Optimistic: the model was trained or calibrated on {len(seen)} slides.", "yellow")
    if unchecked := result["unchecked"]:
        remark = "That takes its --model, and the slides' files."
        say(f"{len(unchecked):,} slides could not be checked against the model's training data. {remark}", "yellow")
    for notice in result["notices"]:
        say(notice, "yellow")


def _first_of(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + ", and more in --json" * (len(names) > _NAMED)


def reader_study(
    reads: Annotated[Path, typer.Argument(help="A table with reader, slide, assisted, truth and diagnosis columns.")],
    json_file: JsonFile = None,
    page: Page = None,
    positive: Annotated[
        str | None, typer.Option(help="The class that sensitivity is of. Default: CC, or the last.")
    ] = None,
    without: Annotated[
        str | None, typer.Option(help="Experience that the last table leaves out. Default: NOC.")
    ] = None,
) -> None:
    """Analyze a study of readers with and without assistance, with mixed models.

    Example: gleason-jax reader-study reads.csv --report study.html
    """
    from gleason_jax.evaluation.reader_study import analyze, load_reads
    from gleason_jax.evaluation.writing import check_outputs, write_results
    from gleason_jax.reports.html import format_interval, format_p

    with console.reporting_errors():
        check_outputs(json_file, page)
        result = analyze(load_reads(reads, positive), without)
        write_results(result, "reader_study.html", json_file, page)
    for fitted in filter(None, map(result.get, ("mixed_model", "mixed_model_subset"))):
        console.out.print(
            console.printable(f"{fitted['readers']} readers, {fitted['reads']:,} reads. {fitted.get('not_fitted', '')}")
        )
        for name, effect in fitted["effects"].items():
            console.out.print(f"  {name.replace('_', ' ')}, p {format_p(effect['p'])}; odds of a right diagnosis:")
            for level, ratio in effect["odds_ratios"].items():
                console.out.print(
                    console.printable(f"    {level} against {effect['baseline']}: {format_interval(ratio)}")
                )
    if not (json_file or page):
        console.out.print("All four tables are written with --report or --json.")

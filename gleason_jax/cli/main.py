"""The `gleason-jax` command."""

from typing import Annotated

import typer

from gleason_jax import __version__
from gleason_jax.cli import diagnose, grade, judge, search, train
from gleason_jax.vocabulary import NOT_A_DEVICE

app = typer.Typer(
    help=f"Grade prostate biopsies. {NOT_A_DEVICE}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(grade.grade)
app.command()(grade.demo)
app.command()(judge.report)
app.command()(judge.evaluate)
app.command()(judge.reader_study)
app.command()(grade.regrade)
app.command()(grade.merge)
app.command()(diagnose.inspect)
app.command()(diagnose.doctor)
app.command()(search.search)
app.command()(train.train)
app.command()(train.tune)
app.command()(train.distill)
app.command()(train.recalibrate)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass

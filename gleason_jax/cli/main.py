"""The `gleason-jax` command."""

from collections.abc import Callable
from typing import Annotated

import typer

from gleason_jax.cli import assist, diagnose, exports, grade, judge, review, search, train
from gleason_jax.cli.help import EXAMPLE, Command, Group
from gleason_jax.common.installation import VERSION
from gleason_jax.common.memory import collect_garbage_less
from gleason_jax.common.vocabulary import NOT_A_DEVICE

app = typer.Typer(
    cls=Group,
    help=f"Grade prostate biopsies. {NOT_A_DEVICE}\n\n{EXAMPLE}gleason-jax grade --help",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, tuple[Callable, ...]] = {
    "Grading": (grade.grade, grade.demo, grade.regrade, grade.merge, grade.drop, diagnose.inspect, diagnose.doctor),
    "Results": (judge.report, judge.evaluate, judge.reader_study),
    "Review": (review.review, review.export_verdicts),
    "Other tools": (exports.export, exports.embed),
    "Training": (search.search, train.train, train.tune, train.distill, train.recalibrate),
    "Assistant": (assist.train_classifier, assist.predict, assist.account, assist.serve, assist.export_feedback),
}
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(cls=Command, rich_help_panel=panel)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    collect_garbage_less()

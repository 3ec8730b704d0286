"""Options that the commands which learn from data have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gleason_jax.cli import console
from gleason_jax.common.errors import UsageError
from gleason_jax.common.memory import keep_freed_memory

if TYPE_CHECKING:
    from gleason_jax.training.data.source import DataOptions
    from gleason_jax.training.workspace import Workspace


def option(panel: str, text: str, *names: str, **checks: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **checks)


Out = Annotated[Path, typer.Option(help="The new folder. Give the same command again to resume.", show_default=False)]
Mpp = Annotated[float | None, option("Data", "µm per pixel for images whose own is missing or absurd.")]
MaskScheme = Annotated[Literal["radboud", "karolinska"] | None, option("Data", "What the values in masks mean.")]
Labels = Annotated[
    list[str] | None, option("Data", "One of your labels as one of ours: 'CaP=tumor'.", "--label", metavar="YOURS=OURS")
]
Cache = Annotated[Path | None, option("Data", "Where to keep the images' cells. Default: within --out.")]
Width = Annotated[float | None, option("Recipe", "Multiplies every layer's channels.")]
Steps = Annotated[int | None, option("Recipe", "Steps of each stage.", min=1)]
CheckpointEvery = Annotated[int, option("Machines", "Steps between checkpoints.", min=1)]
Workers = Annotated[int | None, option("Machines", "Processes that draw training examples.", min=0)]
Without = Annotated[list[str] | None, option("Data", "Go on although the data has none of this: GP3, GP4 or GP5.")]
KeepWeak = Annotated[bool, typer.Option("--keep-weak", help="Save a result even if it is no better than guessing.")]


@contextmanager
def open_workspace(
    out: Path,
    cache: Path | None = None,
    checkpoint_every: int = 500,
    workers: int | None = None,
    *,
    without: list[str] | None = None,
    keep_weak: bool = False,
) -> Iterator["Workspace"]:
    keep_freed_memory()
    from gleason_jax.api.training import new_workspace

    with console.reporting_errors(), console.task_progress() as on_progress:
        yield new_workspace(out, cache, checkpoint_every, workers, on_progress, without or (), keep_weak, print_note)


def print_note(text: str) -> None:
    console.err.print(console.printable(text))


def data_options(mpp: float | None, mask_scheme: str | None, labels: list[str] | None) -> "DataOptions":
    from gleason_jax.training.data.source import DataOptions

    return DataOptions(mpp, mask_scheme, label_names(labels))


def label_names(labels: list[str] | None) -> dict[str, str]:
    if malformed := [text for text in labels or () if "=" not in text]:
        raise UsageError(f"--label '{malformed[0]}' must have the form YOURS=OURS, such as 'CaP=tumor'.")
    return dict(text.rpartition("=")[::2] for text in labels or ())


def given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}

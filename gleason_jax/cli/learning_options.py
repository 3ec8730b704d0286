"""Options that the commands which learn from data have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gleason_jax.cli import console
from gleason_jax.errors import UsageError
from gleason_jax.memory import keep_freed_memory

if TYPE_CHECKING:
    from gleason_jax.training.data.source import DataOptions
    from gleason_jax.training.workspace import Workspace


def option(panel: str, text: str, *names: str, **checks: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **checks)


Out = Annotated[Path, typer.Option(help="The new folder. Give the same command again to resume.", show_default=False)]
Mpp = Annotated[float | None, option("Data", "µm per pixel for images whose own is missing or absurd.")]
MaskScheme = Annotated[Literal["radboud", "karolinska"] | None, option("Data", "What the values in masks mean.")]
Labels = Annotated[list[str] | None, option("Data", "One of your labels as one of ours: 'CaP=tumor'.", "--label")]
Cache = Annotated[Path | None, option("Data", "Where to keep the images' cells. Default: within --out.")]
Width = Annotated[float | None, option("Recipe", "Multiplies every layer's channels.")]
Steps = Annotated[int | None, option("Recipe", "Steps of each stage.", min=1)]
CheckpointEvery = Annotated[int, option("Machines", "Steps between checkpoints.", min=1)]
Workers = Annotated[int | None, option("Machines", "Processes that draw training examples.", min=0)]


@contextmanager
def open_workspace(
    out: Path, cache: Path | None = None, checkpoint_every: int = 500, workers: int | None = None
) -> Iterator["Workspace"]:
    keep_freed_memory()
    from gleason_jax.training.workspace import Workspace

    with console.reporting_errors(), console.task_progress() as on_progress:
        yield Workspace(out, cache, checkpoint_every, workers, on_progress)


def data_options(mpp: float | None, mask_scheme: str | None, labels: list[str] | None) -> "DataOptions":
    from gleason_jax.training.data.source import DataOptions

    if malformed := [text for text in labels or () if "=" not in text]:
        raise UsageError(f"--label '{malformed[0]}' must have the form YOURS=OURS, such as 'CaP=tumor'.")
    return DataOptions(mpp, mask_scheme, dict(text.rpartition("=")[::2] for text in labels or ()))


def given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}

"""What every command shares: the consoles, the progress bar and the exit statuses."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn, TimeRemainingColumn

from gleason_jax.errors import UsageError

# Without markup, a file named "[red]" stays text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    """File names can hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def progress_bar() -> Progress:
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    return Progress(SpinnerColumn(), "{task.description}", *columns, console=err)


@contextmanager
def reporting_errors() -> Iterator[None]:
    # What tifffile logs about a damaged file reaches the user as that slide's message.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    try:
        yield
    except (UsageError, OSError) as error:
        err.print(f"Error: {printable(str(error))}", style="red")
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from error

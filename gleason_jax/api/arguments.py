"""Arguments as Python programs give them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location, locate

AnyPath = str | os.PathLike[str]
AnyPaths = AnyPath | Iterable[AnyPath]


def as_list(given: Any) -> list[Any]:
    """One value, or several."""
    if is_data_frame(given):
        raise UsageError("A data frame cannot stand here. Give its column of paths, or save it as a CSV file.")
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def as_name(given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"A path or a name was expected, not a value of type {type(given).__name__}.")
    return os.fspath(given)


def as_names(given: AnyPaths) -> list[str]:
    return list(map(as_name, as_list(given)))


def as_paths(given: AnyPaths) -> list[Path]:
    return list(map(Path, as_names(given)))


def as_locations(given: AnyPaths) -> list[Location]:
    """For slides, their folders and their tables, which may be URLs."""
    return list(map(locate, as_names(given)))


def check_choice(name: str, value: object, choices: Any) -> None:
    """Raises `UsageError` unless the value is `None` or one of the `Literal` type `choices`."""
    if value is not None and value not in get_args(choices):
        raise UsageError(f"The {name} is '{value}'; it must be {' or '.join(get_args(choices))}.")


def check_timeout(timeout: float) -> None:
    if not 0 < timeout <= 86_400:
        raise UsageError(f"The timeout is {timeout:g}; it must be above 0 and at most 86,400 seconds.")


def is_data_frame(given: object) -> bool:
    """Without loading pandas, which takes half a second."""
    return hasattr(given, "columns") and hasattr(given, "to_csv")

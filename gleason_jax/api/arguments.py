"""Arguments as Python programs give them."""

import os
from collections.abc import Iterable
from pathlib import Path

from gleason_jax.common.locations import Location, locate

AnyPath = str | os.PathLike[str]
AnyPaths = AnyPath | Iterable[AnyPath]


def as_names(given: AnyPaths) -> list[str]:
    """One path or name, or several."""
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def as_paths(given: AnyPaths) -> list[Path]:
    return list(map(Path, as_names(given)))


def as_locations(given: AnyPaths) -> list[Location]:
    """For slides, their folders and their tables, which may be URLs."""
    return list(map(locate, as_names(given)))

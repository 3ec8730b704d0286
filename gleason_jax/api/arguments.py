"""Arguments as Python programs give them."""

import os
from collections.abc import Iterable
from pathlib import Path

AnyPath = str | os.PathLike[str]
AnyPaths = AnyPath | Iterable[AnyPath]


def as_names(given: AnyPaths) -> list[str]:
    """One path or name, or several."""
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def as_paths(given: AnyPaths) -> list[Path]:
    return list(map(Path, as_names(given)))

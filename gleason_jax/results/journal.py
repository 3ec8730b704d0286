"""A results folder's record: lines of JSON, each with the format's version and its time."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gleason_jax.common import json_lines
from gleason_jax.common.errors import UsageError

FORMAT_VERSION = 1


def append(path: Path, entry: Mapping[str, object]) -> None:
    json_lines.append(path, {"format_version": FORMAT_VERSION, "time": time.time(), **entry})


def read(path: Path) -> Iterator[dict[str, Any]]:
    for entry in json_lines.read(path):
        if not isinstance(entry, dict) or entry.get("format_version") != FORMAT_VERSION:
            raise UsageError(f"{path} is not from this release of gleason-jax. Choose another --out.")
        yield entry

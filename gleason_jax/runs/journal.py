"""Lines of JSON that are only ever added to, so that a kill or a full disk loses at most the last one."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gleason_jax.errors import UsageError

FORMAT_VERSION = 1


def append(path: Path, entry: Mapping[str, object]) -> None:
    line = json.dumps({"format_version": FORMAT_VERSION, "time": time.time(), **entry}).encode() + b"\n"
    # One unbuffered write, which the system does not mix with another run's.
    with path.open("a+b", buffering=0) as file:
        # A killed run may have left half a line.
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        line = line if file.read(1) in (b"", b"\n") else b"\n" + line
        while line:
            line = line[file.write(line) :]


def read(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for line in file:
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            if not isinstance(entry, dict) or entry.get("format_version") != FORMAT_VERSION:
                raise UsageError(f"{path} is not from this release of gleason-jax. Choose another --out.")
            yield entry

"""Files of one JSON value a line. They are only added to, so a kill or a full disk loses at most the last line."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def encode(value: object) -> bytes:
    """`value` as one line, with its line end."""
    return json.dumps(value).encode() + b"\n"


def append(path: Path, value: object) -> None:
    """Adds `value` as a new last line. Several processes may add to one file."""
    line = encode(value)
    # One unbuffered write, which the system does not mix with another process's.
    with path.open("a+b", buffering=0) as file:
        # A killed process may have left half a line.
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        line = line if file.read(1) in (b"", b"\n") else b"\n" + line
        while line:
            line = line[file.write(line) :]


def read(path: Path) -> Iterator[Any]:
    """Yields each line's value, and skips lines that were cut short."""
    with path.open("rb") as file:
        for line in file:
            try:
                value = json.loads(line)
            except ValueError:
                continue
            yield value

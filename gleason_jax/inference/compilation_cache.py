"""Repairing JAX's cache of compiled code."""

import json
from pathlib import Path

from jax._src.compilation_cache import decompress_executable

from gleason_jax.common.files import write_json

_WHOLE_ENTRIES_FILE = "whole-entries.json"


def remove_damaged_entries(folder: Path) -> None:
    """Deletes the entries that a killed process or a full disk has cut off, which JAX would never write again.

    An entry is read only if it is new or has changed since the last look.
    """
    try:
        known = json.loads((folder / _WHOLE_ENTRIES_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        known = {}
    whole = {}
    for entry in folder.glob("*-cache"):
        status = entry.stat()
        stamp = [status.st_size, status.st_mtime_ns]
        if known.get(entry.name) == stamp or _is_whole(entry.read_bytes()):
            whole[entry.name] = stamp
        else:
            entry.unlink(missing_ok=True)
    if whole != known:
        write_json(folder / _WHOLE_ENTRIES_FILE, whole)


def _is_whole(content: bytes) -> bool:
    try:
        return bool(decompress_executable(content))
    except Exception:  # JAX takes the first of three compressors that is installed, and each has its own error.
        return False

"""What the CPU's and the GPU's trials share: a process of their own, and a file for each verdict."""

import contextlib
import functools
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

from gleason_kernels.machine import cache_folder


def run_python(*arguments: str, seconds: float, given: bytes = b"", **variables: str) -> subprocess.CompletedProcess:
    """Runs Python with this process's import path and further environment `variables`, and gathers what it prints."""
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", *arguments]
    return subprocess.run(command, input=given, env=environment, capture_output=True, timeout=seconds)


@functools.cache
def sources_hash(folder: Path) -> str:
    """A hash of the Python files in a folder."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py"))))).hexdigest()[:12]


def verdict_path(name: str, *tried_with: object) -> Path:
    """Where a verdict is kept. It holds for as long as the `repr` of `tried_with` stays the same."""
    return cache_folder() / f"{name}-{hashlib.sha256(repr(tried_with).encode()).hexdigest()[:16]}.json"


def store_verdict(path: Path, verdict: object) -> None:
    """Writes it as JSON. Where that fails, the trial is just made again at the next start."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(verdict))

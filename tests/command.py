import csv
import os
import sys
import time
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from gleason_jax.cli.main import app
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.results import journal


def run(*arguments):
    """The real command, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def with_commands(**changes):
    """The environment for a shell, in which this Python's commands are found as if its venv were activated."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **changes}


def rows(folder, table="grades"):
    with (folder / f"{table}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def wait_for(process, is_ready):
    deadline = time.monotonic() + 400
    while not is_ready():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def assert_same_tables(folder, other):
    """Probabilities may differ in their last digits with the slides that share a batch."""
    for table in ("grades", "pieces", "cores", "cases"):
        for found, expected in zip(rows(folder, table), rows(other, table), strict=True):
            for name in [name for name in expected if name.startswith("p_") and expected[name]]:
                assert abs(float(found.pop(name)) - float(expected.pop(name))) < 1e-3
            assert found == expected
            if path := expected.get("heatmap"):
                np.testing.assert_allclose(
                    *(Heatmap.load(one / path).probabilities for one in (folder, other)), atol=1e-3
                )


def journaled(folder):
    """The slides that are recorded as graded, once for each time."""
    path = folder / "results.jsonl"
    entries = journal.read(path) if path.exists() else ()
    return [entry["result"]["slide"] for entry in entries if "key" in entry and entry["result"]["status"] == "graded"]

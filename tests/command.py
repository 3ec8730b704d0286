import csv
import time

from typer.testing import CliRunner

from gleason_jax.cli.main import app


def run(*arguments):
    """The real command, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def rows(folder):
    with (folder / "grades.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def wait_for(process, is_ready):
    deadline = time.monotonic() + 400
    while not is_ready():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)

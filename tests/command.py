import csv

from typer.testing import CliRunner

from gleason_jax.cli.main import app


def run(*arguments):
    """The real command, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def rows(folder):
    with (folder / "grades.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))

"""The files in docs/examples, run as a user runs them."""

import shutil
import subprocess
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.command import rows, with_commands

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


def test_the_notebook_runs_and_shows_its_results(tmp_path):
    notebook = nbformat.read(EXAMPLES / "grading.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=600, startup_timeout=600).execute(cwd=str(tmp_path), env=with_commands())
    run, cores, result, cells, array, agreement = (
        cell.outputs[-1].data for cell in notebook.cells if cell.cell_type == "code"
    )
    assert all("synthetic-1.tiff" in shown["text/html"] for shown in (run, cores, result))
    assert "<img" in result["text/html"] and "GP4" in cells["text/html"]
    assert "mm²" in array["text/plain"] and "'value'" in agreement["text/plain"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["synthetic-1.tiff", "synthetic-2.tiff"]


def test_the_workflow_reports_what_it_can_and_then_redoes_only_the_failed_shard(slide, tmp_path):
    shutil.copy(EXAMPLES / "Snakefile", tmp_path)
    (late := tmp_path / "late.tiff").write_bytes(slide.read_bytes()[:9000])
    (tmp_path / "my cases.csv").write_text("slide,case\nlate.tiff,A\nslide.tiff,A\n")
    out, config = tmp_path / "my results", ["slides=my cases.csv", "out=my results", "shards=2", "mpp=0.5"]

    def snakemake():
        command = ["snakemake", "--cores", "1", "--keep-going", "--config", *config]
        return subprocess.run(command, cwd=tmp_path, env=with_commands()).returncode

    assert snakemake() == 1
    assert [row["status"] for row in rows(out)] == ["failed", "graded"] and (out / "report/index.html").exists()
    finished = (out / "shards/2-of-2.jsonl").read_bytes()
    shutil.copy(slide, late)
    assert snakemake() == 0
    assert (out / "shards/2-of-2.jsonl").read_bytes() == finished
    assert [(row["status"], row["graded_slides"]) for row in rows(out, "cases")] == [("graded", "2")]
    assert (out / "report/index.html").exists() and len(list(out.glob("report/slides/*.html"))) == 2

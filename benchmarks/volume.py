"""The command on many slides and on a huge one, with the starter model. The slides are synthetic.

    python -m benchmarks.volume archive   # 2,000 small slides, 5% bad, killed 20 times
    python -m benchmarks.volume huge      # 150,000 × 100,000 px with 500 mm² of tissue

Each prints JSON, and takes a few minutes on two cores.
"""

import contextlib
import csv
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import typer

from benchmarks.machine import show
from gleason_jax.results import journal
from gleason_jax.slides.synthetic import write_synthetic_biopsy, write_synthetic_slide

app = typer.Typer(add_completion=False, help=__doc__)
_DRAWINGS = 19


def _grade(slides: Path, out: Path, should_kill: Callable[[], bool] = lambda: False) -> dict[str, float]:
    """Wall time, and the most memory that the command and its readers held together."""
    command = [sys.executable, "-m", "gleason_jax", "grade", str(slides), "--out", str(out)]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children())))
            if should_kill():
                process.kill()
            time.sleep(0.05)
    return {"wall_seconds": time.perf_counter() - started, "peak_gb": peak / 1e9}


def _last_run(out: Path) -> dict:
    *_, last = journal.read(out / "results.jsonl")
    return last["end"]


def _grades(out: Path) -> list[tuple[str, ...]]:
    with (out / "grades.csv").open(newline="", encoding="utf-8") as file:
        return [(row["slide"], row["status"], row["grade"], row["tumor_pct"]) for row in csv.DictReader(file)]


def _write_archive(folder: Path, count: int, drawings: list[bytes]) -> Path:
    """Copies of a few drawings. Every twentieth is cut off."""
    folder.mkdir()
    for number in range(count):
        content = drawings[number % len(drawings)]
        (folder / f"{number:05}.tiff").write_bytes(content[: len(content) // 2] if number % 20 == 7 else content)
    return folder


@app.command()
def archive(count: int = 2000, kills: int = 20) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, drawings, result = Path(name), [], {}
        for seed in range(_DRAWINGS):
            write_synthetic_biopsy(scratch / "drawing.tiff", 0.1 + seed / 100, seed, mpp=2)
            drawings.append((scratch / "drawing.tiff").read_bytes())
        few, many = (_write_archive(scratch / str(size), size, drawings) for size in (count // 10, count))
        _grade(few, scratch / "warm-up")
        for label, slides in (("few", few), ("many", many)):
            figures, end = _grade(slides, scratch / label), _last_run(scratch / label)
            ms_per_slide = 1000 * (end["seconds"] - end["compile_seconds"]) / end["finished"]
            result[label] = {"slides": end["finished"], **figures, "ms_per_slide": ms_per_slide, "limit": end["limit"]}
        result["rerun"] = _grade(many, scratch / "many")
        record, whole = scratch / "killed" / "results.jsonl", (scratch / "many" / "results.jsonl").stat().st_size
        for share in sorted(random.Random(0).sample(range(1, 900), kills)):
            goal = whole * share / 1000
            _grade(many, record.parent, lambda goal=goal: record.exists() and record.stat().st_size > goal)  # type: ignore[misc]
        _grade(many, record.parent)
        entries = list(journal.read(record))
        graded = Counter(entry["key"] for entry in entries if "key" in entry and entry["result"]["status"] == "graded")
        result["killed"] = {
            "runs_cut_short": sum("run" in entry for entry in entries) - sum("end" in entry for entry in entries),
            "same_grades": _grades(record.parent) == _grades(scratch / "many"),
            "graded": len(graded),
            "graded_twice": sum(times > 1 for times in graded.values()),
        }
    show(result)


@app.command()
def huge() -> None:
    """Tissue in two opposite corners."""
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * 1000 * 250**0.5
    outlines = [square + 600, square - square.max() + (75_000 - 600, 50_000 - 600)]
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic_slide(slide := Path(scratch, "huge.tiff"), outlines, np.random.default_rng(0), 0.5)
        figures = _grade(slide, out := Path(scratch, "out"))
        (result,) = (entry["result"] for entry in journal.read(out / "results.jsonl") if "key" in entry)
        show({**figures, **{name: result[name] for name in ("status", "tissue_mm2")}, **_last_run(out)})


if __name__ == "__main__":
    app()

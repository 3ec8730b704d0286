"""What it costs to store slides for training, and whether memory grows with their number.

    python -m benchmarks.ingest many             # `train` on 1,000 and on 10,000 tiny generated slides
    python -m benchmarks.ingest large            # a reader's memory on 12, 100 and 500 mm² of tissue (Linux)
    python -m benchmarks.ingest cost [SLIDE...]  # disk and CPU time a slide; default: the standard biopsy
    python -m benchmarks.ingest lossy SLIDE...   # how the starter's results would move if cells were stored as JPEG

Each prints JSON. `many` takes about five minutes on two cores; with `--outlines` its slides have those too.
"""

import contextlib
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import simplejpeg
import tifffile
import typer
from PIL import Image

from benchmarks.machine import show
from gleason_jax.common.vocabulary import CELL_MM2
from gleason_jax.grading.fitting import GradedCells
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.models.folder import load_model
from gleason_jax.networks.xception.architecture import SKIP
from gleason_jax.slides.synthetic import write_synthetic_biopsy, write_synthetic_slide
from gleason_jax.training.data.cell_store import CellStore, StoredImage
from gleason_jax.training.data.sheets import SheetSampler
from gleason_jax.training.data.source import DataOptions, Source
from gleason_jax.training.held_out import classify, scoring_engine
from gleason_jax.training.metrics_log import read_metrics
from gleason_jax.training.recipe import Sampling

app = typer.Typer(add_completion=False, help=__doc__)

# Each score with the label of its outline and the size of its texture's grain in pixels.
_KINDS = (("0+0", "benign", 8), ("3+3", "GP3", 5), ("4+4", "GP4", 3), ("5+5", "GP5", 2))
_RECIPE = {
    "architecture": {"kernels": [3, 3, 3, *[SKIP] * 8, 3, 3], "width": 0.01},
    "mpp": 2,
    "teacher": None,
    "refinement": {"steps": 100_000, "batch": 8, "sampling": {"sheet_cells": 4}},
}
_SHEETS_TIMED = 200


def _write_slides(folder: Path, count: int, outlines: bool) -> list[str]:
    """Slides of 2 × 4 cells of tissue at 2 µm/px, all different. Gives their rows of a table."""
    generator, rows = np.random.default_rng(0), []
    outline = {"type": "Polygon", "coordinates": [[[0, 0], [384, 0], [384, 256], [0, 256], [0, 0]]]}
    for _, label, _ in _KINDS:
        feature = {"type": "Feature", "geometry": outline, "properties": {"classification": {"name": label}}}
        (folder / f"{label}.geojson").write_text(json.dumps(feature))
    for number in range(count):
        score, label, grain = _KINDS[number % len(_KINDS)]
        noise = Image.fromarray(generator.integers(0, 256, (128 // grain, 256 // grain), np.uint8))
        pixels = np.full((256, 384, 3), 244, np.uint8)
        darkness = np.asarray(noise.resize((256, 128), Image.Resampling.BILINEAR))[..., None] / 255
        pixels[64:192, 64:320] = (232, 160, 200) - darkness * (112, 90, 50)
        tifffile.imwrite(
            folder / f"{number}.tif",
            pixels,
            tile=(128, 128),
            compression="jpeg",
            resolution=(5000, 5000),
            resolutionunit="centimeter",
        )
        annotation = f"{label}.geojson" if outlines else ""
        rows.append(f"{number}.tif,{annotation},{score}")
    return rows


def _train_some_steps(table: Path, recipe: Path, out: Path, steps: int) -> dict[str, float]:
    """Runs `train` until its first stage has logged `steps`, and watches its memory and that of its readers."""
    command = [sys.executable, "-m", "gleason_jax", "train", str(table), "--recipe", str(recipe), "--out", str(out)]
    # Compiling takes hundreds of megabytes, so no run may find its step compiled.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    logged: list[dict] = []
    peak = peak_before_training = peak_of_a_reader = 0
    with (
        tempfile.TemporaryFile("w+") as output,
        psutil.Popen(command, stdout=output, stderr=output, env=environment) as process,
    ):
        while not logged or logged[-1]["step"] < steps:
            if process.poll() is not None:
                output.seek(0)
                raise RuntimeError(f"The run ended early:\n{output.read()}")
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
                peak_of_a_reader = max([peak_of_a_reader, *(one.memory_info().rss for one in process.children())])
            # The run is recorded once its slides are stored and its folds are drawn.
            if not (out / "training" / "run.json").exists():
                peak_before_training = peak
            logged = [entry for log in out.glob("training/*/metrics.jsonl") for entry in read_metrics(log)]
            time.sleep(0.1)
        cpu_seconds = sum(sum(one.cpu_times()[:2]) for one in (process, *process.children()))
        process.kill()
    # The first entry holds the compilation.
    waited, seconds = (sum(entry[name] for entry in logged[1:]) for name in ("input_wait_seconds", "seconds"))
    return {
        "steps": logged[-1]["step"],
        "peak_mb_before_training": round(peak_before_training / 1e6),
        "peak_mb": round(peak / 1e6),
        "peak_mb_of_a_reader": round(peak_of_a_reader / 1e6),
        "cpu_seconds": round(cpu_seconds),
        "input_wait_share": round(waited / seconds, 3),
        "stored_mb": round(_bytes_in(out / "training" / "cells") / 1e6),
    }


@app.command()
def many(count: int = 10_000, steps: int = 100, outlines: bool = False) -> None:
    """The table has grades, and outlines if asked for. It has no case IDs, so look-alike slides are searched for."""
    with tempfile.TemporaryDirectory() as name:
        scratch, runs = Path(name), {}
        rows = _write_slides(scratch, count, outlines)
        (recipe := scratch / "recipe.json").write_text(json.dumps(_RECIPE))
        for label, size in (("few", count // 10), ("many", count)):
            (table := scratch / f"{label}.csv").write_text("\n".join(["slide,annotation,grade", *rows[:size]]))
            runs[label] = {"slides": size, **_train_some_steps(table, recipe, scratch / label, steps)}
        show(runs)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def _cpu_seconds() -> float:
    """Of this process and its readers."""
    return sum(sum(one.cpu_times()[:2]) for one in (psutil.Process(), *psutil.Process().children()))


def _store(slides: Sequence[Path], folder: Path, mpp: float, teacher_mpp: float | None = None) -> list[StoredImage]:
    store = CellStore(folder, mpp, None, DataOptions(), teacher_mpp)
    return [store.load(Source(slide, grade_group=0)) for slide in slides]


@app.command()
def large() -> None:
    """One reader stores ever larger squares of tissue, so its peak so far is that of the last."""
    with tempfile.TemporaryDirectory() as name:
        found = {}
        for area_mm2 in (12, 100, 500):
            square_um = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * 1000 * area_mm2**0.5 + 600
            write_synthetic_slide(slide := Path(name, "slide.tiff"), [square_um], np.random.default_rng(0), 2.0)
            _store([slide], Path(name, "cells"), 2.0)
            (reader,) = psutil.Process().children()
            (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{reader.pid}/status").read_text())
            found[f"{area_mm2} mm2"] = round(int(peak_kb) * 1024 / 1e6)
    show({"peak_mb_of_the_reader": found})


@app.command()
def cost(slides: Annotated[list[Path] | None, typer.Argument()] = None, teacher_mpp: float = 128 / 96) -> None:
    """Means over the slides, at each pixel size."""
    with tempfile.TemporaryDirectory() as name:
        scratch, found = Path(name), {}
        if not slides:
            write_synthetic_biopsy(scratch / "standard.tiff")
            slides = [scratch / "standard.tiff"]
        _store(slides[:1], scratch / "warm-up", 2.0)
        for label, sizes in {"2 um": (2.0,), "2 um and teacher": (2.0, teacher_mpp), "1 um": (1.0,)}.items():
            started = _cpu_seconds()
            images = _store(slides, scratch / label, *sizes)
            seconds = _cpu_seconds() - started
            found[label] = {
                "mb": round(_bytes_in(scratch / label) / len(slides) / 1e6, 2),
                "cpu_seconds": round(seconds / len(slides), 2),
                "sheets_mpx_a_cpu_second": round(_sampling_rate([image.for_teacher for image in images]) / 1e6, 1),
            }
        tissue_cells = np.mean([sum(image.label_counts) for image in images])
        cells = np.mean([len(image.pixels) for image in images])
    show({"slides": len(slides), "tissue_cells_mm2": tissue_cells * CELL_MM2, "stored_cells": cells, **found})


def _sampling_rate(images: Sequence[StoredImage]) -> float:
    """Pixels of training sheets that one core draws in a second."""
    sampler, started = SheetSampler(images, Sampling(), 0), time.thread_time()
    pixels = sum(sampler(index).pixels[..., 0].size for index in range(_SHEETS_TIMED))
    return pixels / (time.thread_time() - started)


@app.command()
def lossy(slides: list[Path]) -> None:
    """Each slide's cells as they are stored, beside the same cells after JPEG without chroma subsampling."""
    model = load_model()
    engine, thresholds = scoring_engine(model, "tissue"), model.settings.thresholds

    def graded(image: StoredImage, pixels: np.ndarray) -> tuple[np.ndarray, int]:
        probabilities = classify(engine, image.cells, pixels, image.is_tissue)
        cells = GradedCells(probabilities, 0, "", positions=image.cells[image.is_tissue])
        return probabilities, cells.grading(thresholds, model.svm).grade_group

    with tempfile.TemporaryDirectory() as name:
        images, found = _store(slides, Path(name), model.settings.mpp), {}
        raw_bytes = sum(np.prod(image.pixels.shape) for image in images)
        stored_bytes = sum(Path(image.pixels.path).stat().st_size for image in images)
        exact, exact_grades = zip(*(graded(image, image.pixels[:]) for image in images), strict=True)
        for quality in (95, 90):
            streams = [[simplejpeg.encode_jpeg(cell, quality) for cell in image.pixels[:]] for image in images]
            decoded = (np.stack(list(map(simplejpeg.decode_jpeg, cells))) for cells in streams)
            changed, grades = zip(*map(graded, images, decoded), strict=True)
            before, after = np.concatenate(exact), np.concatenate(changed)
            is_changed = cell_classes(before, thresholds) != cell_classes(after, thresholds)
            found[f"jpeg {quality}"] = {
                "times_smaller": round(float(raw_bytes / sum(len(cell) for cells in streams for cell in cells)), 2),
                "cells_of_another_class": int(is_changed.sum()),
                "largest_change_in_probability": round(float(np.abs(after - before).max()), 3),
                "slides_of_another_grade": int(np.not_equal(exact_grades, grades).sum()),
            }
    lossless = {"times_smaller": round(float(raw_bytes / stored_bytes), 2)}
    show({"slides": len(slides), "tissue_cells": len(before), "lossless": lossless, **found})


if __name__ == "__main__":
    app()

"""The time and the disk space that `gleason-jax report` takes, and how soon its list of a large cohort opens.

    python -m benchmarks.reports [--slide FILE]

The slides are links to one, by default a synthetic biopsy, which is graded once. The list needs Chromium.
"""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import typer

import gleason_jax
from benchmarks.browser import chromium, time_list
from benchmarks.machine import show
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model
from gleason_jax.models.model import Model
from gleason_jax.pipeline.regrading import regraded
from gleason_jax.reports.cohort import write_assets, write_index, write_report
from gleason_jax.reports.slide_page import ShownSlide
from gleason_jax.results.planning import Planner
from gleason_jax.results.plans import Plan, Shard
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.synthetic import write_synthetic_biopsy

_DETAILS_UM = {"warm-up": 2.0, "small": None, "usual": 2.0, "detail_1": 1.0}


def main(slide: Path | None = None, slides: int = 50, cohort: int = 10_000) -> None:
    # Every cell gets a pattern, which makes more regions than most real slides have.
    model, rows = load_model().with_settings(thresholds=Thresholds(1.0, 0.5)), {}
    with tempfile.TemporaryDirectory() as scratch:
        own = Path(scratch, slide.name if slide else "standard.tiff")
        shutil.copyfile(slide, own) if slide else write_synthetic_biopsy(own)
        gleason_jax.grade(own, Path(scratch, "first"))
        first = ResultStore(Path(scratch, "first"))
        (entry,) = filter(None, (row.entry for row in first.rows()))
        finished = regraded(first, entry, model, None, with_copies=True)
        for name, detail_um in _DETAILS_UM.items():
            folder = _results(Path(scratch, name), own, 2 if name == "warm-up" else slides, finished, model)
            rows[name] = _measure_report(folder, model, detail_um, finished.result.tissue_mm2 or 0)
        del rows["warm-up"]
        listed = _measure_list(Path(scratch), finished.result, cohort)
    show({"slides": slides, "tissue_mm2": finished.result.tissue_mm2, **rows, "list": listed})


def _results(folder: Path, slide: Path, count: int, finished: FinishedSlide, model: Model) -> Path:
    store, links = ResultStore.create(folder), [slide.with_stem(f"{folder.name}{n}") for n in range(count)]
    for link in links:
        link.hardlink_to(slide)
    plan = Plan(model.label, Planner(store).slides(list(map(SlideRequest, links)), model.networks_hash, "tissue"))
    store.start(plan, Shard(), {})
    for planned in plan.slides:
        store.add(planned, planned.sources[0], finished)
    return folder


def _measure_report(folder: Path, model: Model, detail_um: float | None, tissue_mm2: float) -> dict[str, float]:
    found = {}
    for name in ("ms_per_slide", "repeated_ms_per_slide"):
        started = time.perf_counter()
        report = write_report(folder, model, detail_um=detail_um)
        found[name] = 1000 * (time.perf_counter() - started) / report.pages
        if report.missing_pixels:
            raise RuntimeError(f"Some slides were not read: {report.missing_pixels}")
    tiles_kb, pages_kb = (
        sum(path.stat().st_size for path in folder.glob(f"report/{part}")) / 1000 / report.pages
        for part in ("tiles/*/*", "slides/*")
    )
    return found | {"page_kb": pages_kb, "tiles_kb": tiles_kb, "tiles_kb_per_mm2": tiles_kb / tissue_mm2}


def _measure_list(folder: Path, result: SlideResult, count: int) -> dict[str, object]:
    write_assets(folder / "report")
    names = [f"{n * 7919 % count:032x}" for n in range(count)]
    slides = [ShownSlide(replace(result, slide=f"in/{name}.svs", case=name), f"slides/{name}.html") for name in names]
    index = write_index(folder, slides)
    with chromium() as browser:
        return {
            "rows": count,
            "mb": index.stat().st_size / 1e6,
            "seconds": time_list(browser.new_page(), index.as_uri()),
        }


if __name__ == "__main__":
    typer.run(main)

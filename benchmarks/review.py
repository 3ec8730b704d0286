"""`gleason-jax review` in Chromium: how soon a view is sharp, the next slide opens, and a large cohort is listed.

    python -m benchmarks.review [--no-pyramid]

The slides are copies of one synthetic slide, which is graded once. Each has a length of its own, so the server takes
them for different files and shares no tile among them. They are in the system's file cache, and take 2 GB in the
temporary folder. A time runs from the key's press to the frame after the view's last tile is drawn.
"""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import tifffile
import typer
from playwright.sync_api import Browser, Page

import gleason_jax
from benchmarks.browser import chromium, spread, time_list
from benchmarks.machine import show
from gleason_jax.common import json_lines
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model
from gleason_jax.models.model import Model
from gleason_jax.pipeline.regrading import regraded
from gleason_jax.results.planning import Planner
from gleason_jax.results.plans import Plan, PlannedSlide, Shard
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import ResultStore
from gleason_jax.results.verdicts import FORMAT_VERSION, Verdict, VerdictStore
from gleason_jax.review.standing import model_call
from gleason_jax.slides.identity import file_content
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.synthetic import write_synthetic_slide

_MPP = 0.25
_CORES = 4
_READER = "Reader"
_SHARP = "#slide-view[aria-busy=false] canvas[data-sharp=true]"
# To a tumor region, in to level 0, across it, and out again.
_TOUR = ("t", "t", "t", "+", "+", "+", "ArrowRight", "ArrowRight", "ArrowDown", "-", "-", "-", "-", "-")
# The keys' own handlers run first, and they mark the view as not sharp.
_STOPWATCH = """(sharp) => addEventListener("keydown", ({ timeStamp }) => (window.seconds = new Promise((resolve) => {
  const look = () => requestAnimationFrame(() => (document.querySelector(sharp)
    ? setTimeout(() => resolve((performance.now() - timeStamp) / 1000)) : look()));
  look();
})))"""


def main(side_px: int = 100_000, slides: int = 5, cohort: int = 10_000, pyramid: bool = True) -> None:
    # Every cell gets a pattern, so that there are tumor regions to go to.
    model = load_model().with_settings(thresholds=Thresholds(1.0, 0.5))
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        finished = _graded(slide := _draw(Path(name, "slide.tiff"), side_px), model)
        if not pyramid:
            _cut_off_levels(slide)
        found: dict[str, object] = {
            "side_px": side_px,
            "has_pyramid": pyramid,
            "tissue_mm2": finished.result.tissue_mm2,
        }
        with _reviewing(_copies(slide, slides if pyramid else 1, finished, model), browser) as (page, server, _):
            found |= _measure_views(page, slides if pyramid else 1) | {"server_mb": _memory_mb(server)}
        with _reviewing(_cohort(Path(name, "cohort"), cohort, finished.result), browser) as (page, _, start_seconds):
            found["cohort"] = {
                "rows": cohort,
                "start_s": start_seconds,
                "open_s": time_list(page, page.url.partition("#")[0]),
            }
    show(found)


def _draw(path: Path, side_px: int) -> Path:
    """Slanted cores of 0.8 mm, the last of which ends in the far corner."""
    side_um = side_px * _MPP - 600
    core = np.array([(0, 0), (800, 0), (800 + side_um / 8, side_um / 2), (side_um / 8, side_um / 2)])
    corners = np.linspace((600, 600), side_um - core.max(0), _CORES)
    write_synthetic_slide(path, [core + corner for corner in corners], np.random.default_rng(0), _MPP)
    return path


def _cut_off_levels(slide: Path) -> None:
    with tifffile.TiffFile(slide) as tiff:
        form, page = tiff.tiff, tiff.pages.first
        link_to_next = page.offset + form.tagnosize + len(page.tags) * form.tagsize
    with slide.open("r+b") as file:
        file.seek(link_to_next)
        file.write(bytes(form.offsetsize))


def _graded(slide: Path, model: Model) -> FinishedSlide:
    gleason_jax.grade(slide, slide.with_name("first"))
    store = ResultStore(slide.with_name("first"))
    (entry,) = filter(None, (row.entry for row in store.rows()))
    return regraded(store, entry, model, None, with_copies=True)


def _copies(slide: Path, count: int, finished: FinishedSlide, model: Model) -> Path:
    store, paths = ResultStore.create(slide.with_name("results")), [slide.with_stem(f"{n}") for n in range(count)]
    for number, path in enumerate(paths):
        with shutil.copyfile(slide, path).open("ab") as file:
            file.write(bytes(number))
    plan = Plan(model.label, Planner(store).slides(list(map(SlideRequest, paths)), model.networks_hash, "tissue"))
    store.start(plan, Shard(), {})
    for path, planned in zip(paths, plan.slides, strict=True):
        result = replace(finished.result, content=file_content(path))
        store.add(planned, planned.sources[0], replace(finished, result=result))
    return store.folder


def _cohort(folder: Path, count: int, result: SlideResult) -> Path:
    """Each slide has a verdict. The list needs no slide's file, so there are none."""
    names = [f"{n * 7919 % count:032x}" for n in range(count)]
    store, verdicts = ResultStore.create(folder), VerdictStore(folder).folder
    plan = Plan(result.model, tuple(PlannedSlide(name, f"in/{name}.svs", name, ("", "")) for name in names))
    store.start(plan, Shard(), {})
    verdicts.mkdir(parents=True)
    said = {"score": "3+4", "shown": model_call(result), "content": "", "reader": _READER, "has_account": False}
    for planned in plan.slides:
        store.add(planned, "", FinishedSlide(result))
        verdict = Verdict.model_validate(said | {"id": planned.key, "key": planned.key, "slide": "", "time": 0})
        json_lines.append(verdicts / "all.jsonl", {"format_version": FORMAT_VERSION, **verdict.model_dump()})
    return folder


@contextmanager
def _reviewing(results: Path, browser: Browser) -> Iterator[tuple[Page, psutil.Process, float]]:
    """A page that shows the list, the command's process, and the seconds until it printed its link."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, started = [sys.executable, "-m", "gleason_jax", "review", results, f"--port={port}"], time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(line.strip() for line in server.stdout or () if line.startswith("http"))
            seconds = time.perf_counter() - started
            with browser.new_page(viewport={"width": 1920, "height": 1080}) as page:
                page.set_default_timeout(600_000)
                page.goto(link)
                page.fill("[name=reader]", _READER)
                page.keyboard.press("Enter")
                page.wait_for_selector("#slides td")
                yield page, psutil.Process(server.pid), seconds
        finally:
            server.terminate()


def _measure_views(page: Page, slides: int) -> dict[str, object]:
    def timed(key: str) -> float:
        page.keyboard.press(key)
        return page.evaluate("window.seconds")

    page.evaluate(_STOPWATCH, _SHARP)
    # A reader looks at the list for a moment, in which the server starts its reader processes.
    page.wait_for_timeout(2000)
    first, views, steps = timed("Enter"), list[float](), []
    for _ in range(slides - 1):
        views += map(timed, _TOUR)
        steps.append(timed("n"))
    views += map(timed, _TOUR)
    return {"first_slide_s": first, "new_view_s": spread(views), "next_slide_s": spread(steps)}


def _memory_mb(server: psutil.Process) -> float:
    """What the server and its readers hold after the last view."""
    return sum(process.memory_info().rss for process in (server, *server.children())) / 1e6


if __name__ == "__main__":
    typer.run(main)

"""Grading from Python. The command line is a thin layer over this."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import jax

from gleason_jax import __version__
from gleason_jax.errors import UsageError
from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.inference.engine import Engine
from gleason_jax.models.folder import STARTER, load_model
from gleason_jax.reports.overlay import save_overlay
from gleason_jax.runs.clock import StageClock
from gleason_jax.runs.inputs import SlideRequest, collect_requests
from gleason_jax.runs.pipeline import MappedSlide, map_slides
from gleason_jax.runs.results import SlideResult
from gleason_jax.runs.store import ResultStore, slide_key
from gleason_jax.threads import map_ahead, usable_cores
from gleason_jax.vocabulary import Context, Precision

AnyPath = str | os.PathLike[str]
# Called with the slides done, in fractions of a slide, and the slides in all.
OnProgress = Callable[[float, int], None]


@dataclass(frozen=True)
class Run:
    """`slides` holds this run's results in input order. `seconds` includes `compile_seconds`."""

    slides: tuple[SlideResult, ...]
    table: Path
    seconds: float
    compile_seconds: float
    stage_seconds: dict[str, float]

    @property
    def failed(self) -> tuple[SlideResult, ...]:
        return tuple(result for result in self.slides if result.status == "failed")


class Grader:
    """A loaded model. Keep it between calls, and the network is compiled only once."""

    def __init__(
        self, model: AnyPath | None = None, context: Context | None = None, precision: Precision | None = None
    ):
        for name, value, choices in (("context", context, Context), ("precision", precision, Precision)):
            if value is not None and value not in get_args(choices):
                raise UsageError(f"The {name} is '{value}'; it must be {' or '.join(get_args(choices))}.")
        self.model = load_model(STARTER if model is None else Path(model))
        if not self.model.settings.trained:
            raise UsageError(f"The model in {model} has random weights, so its grades would mean nothing.")
        self.engine = Engine(self.model, context, precision)

    def grade(
        self,
        inputs: AnyPath | Iterable[AnyPath],
        out: AnyPath,
        *,
        mpp: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Run:
        """Grades slides, folders and manifests into the folder `out`.

        `mpp` is for slides whose own pixel size is missing or absurd. A bad slide is a failed result;
        a bad argument raises `UsageError` before any slide is read.
        """
        paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
        return run_engine(self.engine, collect_requests(paths, mpp), Path(out), on_progress)


def grade(
    inputs: AnyPath | Iterable[AnyPath],
    out: AnyPath,
    *,
    model: AnyPath | None = None,
    mpp: float | None = None,
    context: Context | None = None,
    precision: Precision | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """The `gleason-jax grade` command as one call. See `Grader.grade`."""
    return Grader(model, context, precision).grade(inputs, out, mpp=mpp, on_progress=on_progress)


def run_engine(
    engine: Engine, requests: Sequence[SlideRequest], out: Path, on_progress: OnProgress | None = None
) -> Run:
    """The whole job, from files to the written table, for any engine. Benchmarks time this."""
    started, compiled_before = time.perf_counter(), engine.compile_seconds
    store, clock = ResultStore(out), StageClock()
    store.add_run(_describe(engine, requests))
    done = 0.0

    def advance(slides: float) -> None:
        nonlocal done
        done += slides
        if on_progress:
            on_progress(done, len(requests))

    @clock.stage("grade and write")
    def finish(mapped: MappedSlide) -> SlideResult:
        return _finish(engine, mapped, out)

    advance(0)
    results = []
    try:
        for result in map_ahead(finish, map_slides(engine, requests, clock, advance), max(1, usable_cores() // 4)):
            store.add(result)
            results.append(result)
    finally:
        store.write_table()
    compile_seconds = engine.compile_seconds - compiled_before
    clock.seconds["network"] -= compile_seconds
    return Run(tuple(results), store.table, time.perf_counter() - started, compile_seconds, dict(clock.seconds))


def _finish(engine: Engine, mapped: MappedSlide, out: Path) -> SlideResult:
    model, path = engine.model, mapped.request.path
    area_mm2 = mapped.tissue.area_mm2 if mapped.tissue else None
    result = SlideResult(str(path), mapped.status, model.label, engine.context, mapped.message, tissue_mm2=area_mm2)
    if mapped.heatmap is None or mapped.tissue is None:
        return result
    probabilities = mapped.heatmap.cell_probabilities
    grading = grade_cells(probabilities, model.settings.thresholds, model.svm)
    key = slide_key(path)
    result = replace(result, grading=grading, heatmap=f"heatmaps/{key}.npz", overlay=f"overlays/{key}.png")
    mapped.heatmap.save(out / result.heatmap)
    classes = cell_classes(probabilities, model.settings.thresholds)
    save_overlay(out / result.overlay, mapped.tissue, classes, grading, f"{path.name[-50:]}, model {model.label}")
    return result


def _describe(engine: Engine, requests: Sequence[SlideRequest]) -> dict[str, object]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"gleason-jax": __version__, "jax": jax.__version__},
        "device": engine.device.device_kind,
        "model": engine.model.label,
        "context": engine.context,
        "precision": engine.precision,
        "mpp": requests[0].fallback_mpp if requests else None,
        "slides": len(requests),
    }

"""Slides to a folder of results, leaving out what the folder holds already."""

import platform
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from gleason_jax.common.errors import SlideError
from gleason_jax.common.installation import library_versions
from gleason_jax.common.locations import Location, Url
from gleason_jax.grading.result import SlideResult
from gleason_jax.models.model import Model
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.pipeline.regrading import regraded
from gleason_jax.pipeline.worker import Workforce
from gleason_jax.results.planning import Planner
from gleason_jax.results.plans import Plan, PlannedSlide, Shard
from gleason_jax.results.run import Run
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.changes import unchanged
from gleason_jax.slides.identity import NO_FILE, file_state
from gleason_jax.slides.requests import SlideRequest

# Called with the slides done, in fractions of a slide, and the slides in all.
OnProgress = Callable[[float, int], None]

# So that the tables can be read during a long run, and after a kill.
_TABLE_EVERY_SECONDS = 300


@dataclass(frozen=True)
class Job:
    model: Model
    requests: Sequence[SlideRequest]
    out: Path
    shard: Shard = Shard()
    resume: bool = True
    # As the user gave them, for the record.
    arguments: Mapping[str, object] | None = None


def run_job(
    job: Job, workforce: Workforce, on_progress: OnProgress | None = None, store: ResultStore | None = None
) -> Run:
    """The whole job, from files to the written tables, for any model. Benchmarks time this.

    `store` is for a folder of another kind than grades.
    """
    started, clock, described = time.perf_counter(), StageClock(), workforce.describe()
    store, precision = store or ResultStore.create(job.out), described["precision"]
    planner = Planner(store)
    slides = planner.slides(job.requests, job.model.networks_hash, described["context"])
    dropped, uncased = planner.left_out(slides)
    # Shards may run on devices with other defaults, so only a precision that was asked for is part of the plan.
    asked_precision = precision if (job.arguments or {}).get("precision") else None
    plan = Plan(job.model.label, slides, job.shard.count, asked_precision, dropped, uncased)
    own = [position for position in range(len(slides)) if Shard.of(position, job.shard.count) == job.shard]
    store.start(plan, job.shard, _describe(job, described))
    results: dict[int, SlideResult] = {}
    done, kept = 0.0, 0

    def advance(amount: float) -> None:
        nonlocal done
        done += amount
        if on_progress:
            on_progress(done, len(own))

    try:
        for position in own if job.resume else ():
            if planner.may_keep(slides[position]) and (
                stored := _stored(store, slides[position], job.model, precision)
            ):
                results[position] = stored
        kept, todo = len(results), [position for position in own if position not in results]
        advance(kept)
        if todo:
            store.write_tables()
            written = time.monotonic()
            requests = [replace(job.requests[position], cores=slides[position].cores) for position in todo]
            with closing(workforce.finish(requests, clock, advance)) as finishing:  # type: ignore[type-var]
                for number, finished in finishing:
                    planned, fallback = slides[todo[number]], job.requests[todo[number]].fallback_mpp
                    source = planned.source(uses_fallback=finished.result.mpp == (fallback, fallback))
                    finished = _vouched_for(requests[number].path, planned, finished)
                    results[todo[number]] = store.add(planned, source, finished)
                    if time.monotonic() - written > _TABLE_EVERY_SECONDS:
                        store.write_tables()
                        written = time.monotonic()
    finally:
        times = {"seconds": time.perf_counter() - started, "compile_seconds": clock.compile_seconds}
        store.end(
            {"finished": len(results), "kept": kept, **times, "stage_seconds": clock.seconds, "limit": clock.limit}
        )
        rows = store.write_tables()
    listed = {row.planned.key: row.planned for row in rows}
    return replace(
        store.as_run(rows, (listed.get(slides[n].key, slides[n]).shown(results[n]) for n in own)),
        seconds=time.perf_counter() - started,
        compile_seconds=clock.compile_seconds,
        stage_seconds=dict(clock.seconds),
        kept=kept,
        limit=clock.limit,
        notes=tuple(planner.notes(slides, dropped, uncased)),
    )


def _stored(store: ResultStore, planned: PlannedSlide, model: Model, precision: str) -> SlideResult | None:
    """If only the second stage or the stated number of cores has changed, the stored heatmap is regraded."""
    for entry in store.whole_entries(planned):
        if entry.result.status != "failed" and entry.result.precision == precision:
            is_current = entry.result.model == model.label and entry.result.has_cores_for(planned.cores)
            if is_current and entry is store.newest(planned):
                return entry.result
            if (finished := regraded(store, entry, model, planned.cores)).result.status != "failed":
                return store.add(planned, entry.source, finished)
    return None


def _vouched_for(slide: Location, planned: PlannedSlide, finished: FinishedSlide) -> FinishedSlide:
    """If the file has changed since the run began, the bytes that were hashed may not be those that were graded."""
    if isinstance(slide, Url):
        return _if_as_planned(slide, planned, finished)
    if file_state(slide) == planned.checked:
        return finished
    return replace(finished, result=replace(finished.result, content=""))


def _if_as_planned(slide: Url, planned: PlannedSlide, finished: FinishedSlide) -> FinishedSlide:
    """An object can be put back with its old ETag, and must then not find another's result under that state."""
    result = finished.result
    if result.status == "failed" or result.mpp is None or planned.checked == NO_FILE:
        return finished
    try:
        with unchanged(slide, planned.checked):
            return finished
    except SlideError as error:
        failed = SlideResult(result.slide, "failed", result.model, result.context, str(error))
        return FinishedSlide(replace(failed, networks=result.networks, precision=result.precision))


def _describe(job: Job, workforce: Mapping[str, str]) -> dict[str, object]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": library_versions(),
        "host": platform.node(),
        "working_folder": str(Path.cwd()),
        "arguments": job.arguments,
        "model": job.model.label,
        **workforce,
        "shard": str(job.shard),
        "slides": len(job.requests),
    }

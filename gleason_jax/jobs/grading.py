"""Slides to a folder of results, leaving out what the folder holds already."""

import platform
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from gleason_jax.installation import library_versions
from gleason_jax.jobs.regrading import regraded
from gleason_jax.jobs.worker import Workforce
from gleason_jax.models.model import Model
from gleason_jax.runs.clock import StageClock
from gleason_jax.runs.inputs import SlideRequest
from gleason_jax.runs.plans import Plan, PlannedSlide, Shard, plan_slides
from gleason_jax.runs.results import Run, SlideResult
from gleason_jax.runs.store import ResultStore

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


def run_job(job: Job, workforce: Workforce, on_progress: OnProgress | None = None) -> Run:
    """The whole job, from files to the written tables, for any model. Benchmarks time this."""
    started, clock, described = time.perf_counter(), StageClock(), workforce.describe()
    store, precision = ResultStore.create(job.out), described["precision"]
    slides = plan_slides(job.requests, job.model.networks_hash, described["context"])
    # Shards may run on devices with other defaults, so only a precision that was asked for is part of the plan.
    plan = Plan(job.model.label, slides, job.shard.count, precision if (job.arguments or {}).get("precision") else None)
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
            if stored := _stored(store, slides[position], job.model, precision):
                results[position] = stored
        kept, todo = len(results), [position for position in own if position not in results]
        advance(kept)
        if todo:
            store.write_tables()
            written = time.monotonic()
            with closing(workforce.finish([job.requests[position] for position in todo], clock, advance)) as finishing:  # type: ignore[type-var]
                for number, finished in finishing:
                    planned, fallback = slides[todo[number]], job.requests[todo[number]].fallback_mpp
                    source = planned.sources[finished.result.mpp == (fallback, fallback)]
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
    cases = {row.planned.key: row.result.case for row in rows}
    return Run(
        tuple(replace(results[n], slide=slides[n].slide, case=cases[slides[n].key]) for n in own),
        store.table,
        time.perf_counter() - started,
        clock.compile_seconds,
        dict(clock.seconds),
        kept,
        clock.limit,
        tuple(map(str, store.missing_shards(rows))),
    )


def _stored(store: ResultStore, planned: PlannedSlide, model: Model, precision: str) -> SlideResult | None:
    """If only the second stage has changed, it is applied to the stored heatmap."""
    for entry in store.whole_entries(planned):
        if entry.result.status != "failed" and entry.result.precision == precision:
            if entry.result.model == model.label and entry is store.newest(planned):
                return entry.result
            if (finished := regraded(store, entry, model)).result.status != "failed":
                return store.add(planned, entry.source, finished)
    return None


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

"""`gleason-jax report` on few and on many slides.

    python -m benchmarks.reports

The slides are links to one synthetic biopsy, which is graded once. It takes about three minutes on two cores.
"""

import tempfile
import time
from pathlib import Path

import typer

import gleason_jax
from benchmarks.machine import show
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model
from gleason_jax.pipeline.regrading import regraded
from gleason_jax.reports.cohort import write_report
from gleason_jax.results.planning import Planner
from gleason_jax.results.plans import Plan, Shard
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.synthetic import write_synthetic_biopsy


def main(few: int = 10, many: int = 2000, close_ups: int = 4) -> None:
    # Every cell gets a pattern, which makes more regions than most real slides have.
    model, rows = load_model().with_settings(thresholds=Thresholds(1.0, 0.5)), {}
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic_biopsy(slide := Path(scratch, "standard.tiff"))
        first = ResultStore(gleason_jax.grade(slide, Path(scratch, "first")).table.parent)
        (entry,) = filter(None, (row.entry for row in first.rows()))
        finished = regraded(first, entry, model, None, with_copies=True)
        for name, count in (("warm-up", 2), ("few", few), ("many", many)):
            store, links = (
                ResultStore.create(Path(scratch, name)),
                [Path(scratch, f"{name}{n}.tiff") for n in range(count)],
            )
            for link in links:
                link.hardlink_to(slide)
            plan = Plan(
                model.label, Planner(store).slides(list(map(SlideRequest, links)), model.networks_hash, "tissue")
            )
            store.start(plan, Shard(), {})
            for planned in plan.slides:
                store.add(planned, planned.sources[0], finished)
            started = time.perf_counter()
            pages = write_report(store.folder, model, close_ups).pages
            rows[name] = {"pages": pages, "ms_per_slide": 1000 * (time.perf_counter() - started) / count}
    show({name: rows[name] for name in ("few", "many")})


if __name__ == "__main__":
    typer.run(main)

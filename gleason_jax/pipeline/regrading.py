"""A new second stage on stored heatmaps. Neither the slides nor the networks are needed."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.installation import VERSION
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import SlideResult
from gleason_jax.models.model import Model
from gleason_jax.pipeline.finishing import noting_if_seen, with_overlay
from gleason_jax.results.plans import Plan, Shard
from gleason_jax.results.run import Run
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import Entry, ResultStore, results_by_key
from gleason_jax.results.verdicts import VerdictStore


def regraded(
    store: ResultStore, entry: Entry, model: Model, stated_cores: int | None, with_copies: bool = False
) -> FinishedSlide:
    """Applies the model's second stage to a stored heatmap.

    `with_copies` is for another folder, which needs the heatmap and the picture too.
    """
    old = replace(entry.result, model=model.label, networks=model.networks_hash, stated_cores=stated_cores)
    if not old.heatmap:
        return FinishedSlide(old)
    try:
        heatmap = Heatmap.load(store.file(old.heatmap))
        kept = {
            kind: store.file(path).read_bytes()
            for kind in ("heatmap", "tissue_picture")
            if (path := getattr(old, kind))
        }
    except (OSError, ValueError) as error:
        message = f"Its stored files cannot be read ({error}). Grade the slide again."
        return FinishedSlide(SlideResult(old.slide, "failed", old.model, old.context, message, precision=old.precision))
    graded = noting_if_seen(model, with_overlay(model.second_stage, old, heatmap, kept.get("tissue_picture")))
    return FinishedSlide(graded.result, {**(kept if with_copies else {}), **graded.contents})


def regrade_folder(folder: Path, model: Model, out: Path) -> Run:
    started, source = time.perf_counter(), ResultStore(folder)
    rows = source.rows()
    stored = [(row.planned, row.entry) for row in rows if row.entry]
    for _, entry in stored:
        check_networks(entry.result, model)
    target = ResultStore.create(out)
    if is_elsewhere := not out.samefile(folder):
        VerdictStore(out).take_over(VerdictStore(folder))
    record = {"started": datetime.now(UTC).isoformat(timespec="seconds"), "versions": {"gleason-jax": VERSION}}
    plan = Plan(model.label, tuple(row.planned for row in rows))
    target.start(plan, Shard(), record | {"model": model.label, "regraded": str(folder)})
    try:
        finished = map_ahead(
            lambda pair: regraded(source, pair[1], model, pair[0].cores, is_elsewhere), stored, usable_cores()
        )
        for (planned, entry), slide in zip(stored, finished, strict=True):
            target.add(planned, entry.source, slide)
    finally:
        listed = target.write_tables()
    shown = results_by_key(listed)
    return replace(
        target.as_run(listed, (shown[row.planned.key] for row in rows)), seconds=time.perf_counter() - started
    )


def check_networks(result: SlideResult, model: Model) -> None:
    """Refuses a stored heatmap that the model's networks did not make."""
    if result.heatmap and not _is_from(result, model):
        raise UsageError(
            f"The heatmap of {result.slide} is from {result.model}, whose networks are not those of "
            f"{model.label}. Give their model with --model, or grade the slides again."
        )


def _is_from(result: SlideResult, model: Model) -> bool:
    if result.networks:
        return result.networks == model.networks_hash
    # Version 0.1 recorded only the whole model's hash. `recalibrate` names its parent, and trains nothing.
    is_recalibrated = "agreement_before" in str(model.settings.provenance.get("second_stage"))
    return result.model == model.label or (is_recalibrated and result.model == model.settings.provenance.get("parent"))

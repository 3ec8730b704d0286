"""Slides to files of features, by the same job and worker as grading."""

import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gleason_jax.common.vocabulary import NOT_A_DEVICE
from gleason_jax.inference.features import FeatureEngine
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.pipeline.heatmaps import MappedSlide
from gleason_jax.pipeline.job import Job, OnProgress, run_job
from gleason_jax.pipeline.opening import Advance, run_slides
from gleason_jax.pipeline.worker import Worker
from gleason_jax.results.feature_file import write_features
from gleason_jax.results.feature_store import EmbeddedSlide, FeatureStore
from gleason_jax.slides.requests import SlideRequest


@dataclass(frozen=True)
class Embedding:
    """What `embed` gives back. `slides` holds this run's results in input order."""

    slides: tuple[EmbeddedSlide, ...]
    # The path of `features.csv`, which also lists the slides of earlier runs and other shards.
    table: Path
    seconds: float
    # How many of the slides the folder held already.
    kept: int
    # Such as which shards are missing.
    remarks: tuple[str, ...]
    # The model's, with its licence.
    notice: str

    @property
    def failed(self) -> tuple[EmbeddedSlide, ...]:
        return tuple(slide for slide in self.slides if slide.status == "failed")


def run_embedding(job: Job, engine: FeatureEngine, timeout: float, on_progress: OnProgress | None = None) -> Embedding:
    """The whole job, from files to the written table."""
    store, settings = FeatureStore.create(job.out), job.model.settings
    # On the same file system, so that a finished file appears whole.
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=store.folder) as scratch:
        run = run_job(job, _FeatureWorker(engine, timeout, Path(scratch)), on_progress, store)
    remarks = *run.remarks, *store.remarks(job.model.networks_hash, engine.context)
    notice = " ".join(filter(None, (settings.notice, settings.licence and f"Licence: {settings.licence}.")))
    return Embedding(tuple(map(store.embedded, run.slides)), store.table, run.seconds, run.kept, remarks, notice)


class _FeatureWorker(Worker):
    def __init__(self, engine: FeatureEngine, timeout: float, scratch: Path) -> None:
        super().__init__(engine, timeout)
        self._scratch, settings = scratch, engine.model.settings
        self._facts: dict[str, str | float] = {
            **{"encoder": settings.name, "model": engine.model.label, "licence": settings.licence},
            **{"notice": f"{settings.notice} {NOT_A_DEVICE}".strip(), "mpp": settings.mpp},
            **{"context": engine.context, "precision": engine.precision},
        }

    def _map(self, requests: Sequence[SlideRequest], clock: StageClock, advance: Advance) -> Iterator[MappedSlide]:
        with closing(run_slides(self.engine, requests, clock, advance, self.timeout)) as slides:  # type: ignore[type-var]
            for slide, parts in slides:
                path = self._scratch / uuid.uuid4().hex
                features = ((part.graded, FeatureEngine.features(part.outputs)) for part in parts if part.outputs)
                if (survey := slide.survey) and slide.status == "graded":
                    write_features(path, survey.tissue_share > 0, survey.mpp, features, self._facts)
                # A slide without cells, or one that has failed, still has parts to pass.
                list(features)
                if (mapped := MappedSlide.of(slide)).status == "graded":
                    yield replace(mapped, features=path)
                else:
                    path.unlink(missing_ok=True)
                    yield mapped

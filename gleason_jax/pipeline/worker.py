"""The per-slide code. One machine, a shard and a Ray worker all run this."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Protocol

from gleason_jax.common.errors import SlideError
from gleason_jax.common.threads import usable_cores
from gleason_jax.grading.flags import obscured_flags
from gleason_jax.grading.result import SlideResult
from gleason_jax.inference.engine import Engine
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.pipeline.finishing import finish_slide, noting_if_seen
from gleason_jax.pipeline.heatmaps import MappedSlide, map_slides
from gleason_jax.pipeline.opening import Advance
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.slides.readers import DEFAULT_TIMEOUT, Readers
from gleason_jax.slides.requests import SlideRequest


class Workforce(Protocol):
    def describe(self) -> dict[str, str]:
        """At least the `context` and the `precision`."""

    def finish(
        self, requests: Sequence[SlideRequest], clock: StageClock, advance: Advance
    ) -> Iterator[tuple[int, FinishedSlide]]:
        """Each request's number with its result, in any order."""


class Worker:
    def __init__(self, engine: Engine, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.engine, self.timeout = engine, timeout

    def describe(self) -> dict[str, str]:
        devices = f"{len(self.engine.devices)} × {self.engine.devices[0].device_kind}"
        return {"device": devices, "context": self.engine.context, "precision": self.engine.precision}

    def finish(
        self, requests: Sequence[SlideRequest], clock: StageClock, advance: Advance
    ) -> Iterator[tuple[int, FinishedSlide]]:
        compiled_before = self.engine.compile_seconds
        threads, readers = max(1, usable_cores() // 4), Readers(self.timeout)
        # Several threads would queue for the interpreter's lock, so they hand the work to reader processes.
        finish = functools.partial(self._finish, readers if threads > 1 and len(requests) > threads else None)
        try:
            with closing(readers), closing(self._map(requests, clock, advance)) as mapped:  # type: ignore[type-var]
                yield from enumerate(clock.map_ahead("grade and write", finish, mapped, threads))
        finally:
            clock.set_aside_compiling(self.engine.compile_seconds - compiled_before)

    def _map(self, requests: Sequence[SlideRequest], clock: StageClock, advance: Advance) -> Iterator[MappedSlide]:
        return map_slides(self.engine, requests, clock, advance, self.timeout)

    def _finish(self, readers: Readers | None, mapped: MappedSlide) -> FinishedSlide:
        model, survey = self.engine.model, mapped.survey
        he_survey = None if mapped.status == "other_stain" else survey
        result = SlideResult(
            str(mapped.request.path),
            mapped.status,
            model.label,
            self.engine.context,
            mapped.message,
            tissue_mm2=he_survey.area_mm2 if he_survey else None,
            flags=obscured_flags(he_survey.obscured_cells, he_survey.mpp) if he_survey else {},
            quality=mapped.quality,
            mpp=survey.mpp if survey else None,
            qupath_origin_px=survey.qupath_origin_px if survey else (0, 0),
            networks=model.networks_hash,
            precision=self.engine.precision,
            stated_cores=mapped.request.cores,
        )
        if mapped.status == "failed":
            return FinishedSlide(result)
        arguments = (
            model.second_stage,
            mapped.request.path.absolute(),
            result,
            mapped.heatmap,
            survey.picture if survey else None,
        )
        try:
            finished = readers.call(finish_slide, *arguments) if readers else finish_slide(*arguments)
        except SlideError as error:
            return FinishedSlide(replace(result, status="failed", message=str(error), tissue_mm2=None))
        return noting_if_seen(model, replace(finished, features=mapped.features))

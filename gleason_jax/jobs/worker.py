"""The per-slide code. One machine, a shard and a Ray worker all run this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

from gleason_jax.files import fingerprint
from gleason_jax.inference.engine import Engine
from gleason_jax.reports.slide_outputs import apply_second_stage
from gleason_jax.runs.clock import StageClock
from gleason_jax.runs.inputs import SlideRequest
from gleason_jax.runs.pipeline import MappedSlide, map_slides
from gleason_jax.runs.readers import DEFAULT_TIMEOUT
from gleason_jax.runs.results import FinishedSlide, SlideResult
from gleason_jax.runs.slide_files import file_content
from gleason_jax.threads import usable_cores

Advance = Callable[[float], None]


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
        try:
            with closing(map_slides(self.engine, requests, clock, advance, self.timeout)) as mapped:  # type: ignore[type-var]
                yield from enumerate(
                    clock.map_ahead("grade and write", self._finish, mapped, max(1, usable_cores() // 4))
                )
        finally:
            clock.set_aside_compiling(self.engine.compile_seconds - compiled_before)

    def _finish(self, mapped: MappedSlide) -> FinishedSlide:
        model, survey = self.engine.model, mapped.survey
        file_hash, content = ("", "") if mapped.status == "failed" else _hashes(mapped.request.path)
        result = SlideResult(
            str(mapped.request.path),
            mapped.status,
            model.label,
            self.engine.context,
            mapped.message,
            tissue_mm2=survey.area_mm2 if survey and mapped.status != "other_stain" else None,
            quality=mapped.quality,
            mpp=survey.mpp if survey else None,
            qupath_origin_px=survey.qupath_origin_px if survey else (0, 0),
            networks=model.networks_hash,
            precision=self.engine.precision,
            stated_cores=mapped.request.cores,
            fingerprint=file_hash,
            content=content,
        )
        if not (mapped.heatmap and survey and survey.picture):
            return FinishedSlide(result)
        graded = apply_second_stage(model, result, mapped.heatmap, survey.picture)
        contents = {"heatmap": mapped.heatmap.as_npz(), "tissue_picture": survey.picture, **graded.contents}
        return FinishedSlide(graded.result, contents)


def _hashes(slide: Path) -> tuple[str, str]:
    """Its fingerprint and its content, or neither: a slide of a stated other stain need not even exist."""
    try:
        return (fingerprint(slide), content) if (content := file_content(slide)) else ("", "")
    except OSError:
        return "", ""

"""Architectures timed on this device by the grading pipeline itself, on the standard biopsy."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gleason_jax.inference.engine import Engine
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.networks.xception.module import Xception
from gleason_jax.pipeline.job import Job, run_job
from gleason_jax.pipeline.worker import Worker
from gleason_jax.search.settings import SearchSettings
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.synthetic import write_synthetic_biopsy

_REPEATS = 5
# A network that has been timed for so long, such as an encoder on a CPU, gets no further turn.
_ENOUGH_SECONDS = 15


# As `time_biopsy`.
Timer = Callable[[Sequence[Model], Callable[[int, int], None]], np.ndarray]


def time_biopsy(models: Sequence[Model], on_progress: Callable[[int, int], None]) -> np.ndarray:
    """`[models, 2]`: seconds from file to grade, and those of them in the network. Medians, taken in turns."""
    engines = list(map(Engine, models))
    times: list[list[tuple[float, float]]] = [[] for _ in engines]
    with tempfile.TemporaryDirectory() as scratch:
        (slide := Path(scratch, "standard.tiff")).write_bytes(_standard_biopsy())
        turns = list(itertools.product(range(1 + _REPEATS), range(len(engines))))
        for done, (repeat, number) in enumerate(turns):
            on_progress(done, len(turns))
            if sum(whole for whole, _ in times[number]) > _ENOUGH_SECONDS:
                continue
            run = run_job(
                Job(engines[number].model, [SlideRequest(slide)], Path(scratch, str(done))), Worker(engines[number])
            )
            # The first turn compiles and warms up, which only the slowest networks do not notice.
            if (network := run.stage_seconds["network"]) > _ENOUGH_SECONDS or repeat:
                times[number].append((run.seconds - run.compile_seconds, network))
        on_progress(len(turns), len(turns))
    return np.array([np.median(own, axis=0) for own in times])


def untrained(architecture: Architecture, settings: SearchSettings) -> Model:
    """An ensemble to be timed."""
    reading = settings.model_dump(include={"mpp", "stain_target"})
    described = ModelSettings(name="timed", architecture=architecture, trained=False, **reading)
    return Model(described, (Xception(architecture).weights(),) * settings.members)


@functools.cache
def _standard_biopsy() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic_biopsy(slide := Path(scratch, "standard.tiff"))
        return slide.read_bytes()

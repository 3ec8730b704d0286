"""Architectures timed on this device by the grading pipeline itself, on the standard biopsy."""

import itertools
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gleason_jax.inference.engine import Engine
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.xception.architecture import KERNELS, MIDDLE, OPTIONS, SKIP, Architecture
from gleason_jax.networks.xception.module import Xception
from gleason_jax.pipeline.job import Job, run_job
from gleason_jax.pipeline.worker import Worker
from gleason_jax.search.settings import SearchSettings
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.synthetic import write_synthetic_biopsy

_SMALLEST = tuple(SKIP if SKIP in options else KERNELS[0] for options in OPTIONS)
_REPEATS = 5


def time_biopsy(
    architectures: Sequence[Architecture], settings: SearchSettings, on_progress: Callable[[int, int], None]
) -> np.ndarray:
    """`[architectures, 2]`: seconds from file to grade, and those of them in the network. Medians, taken in turns."""
    engines = [_engine(architecture, settings) for architecture in architectures]
    times: list[list[tuple[float, float]]] = [[] for _ in engines]
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic_biopsy(slide := Path(scratch, "standard.tiff"))
        turns = list(itertools.product(range(1 + _REPEATS), range(len(engines))))
        for done, (repeat, number) in enumerate(turns):
            on_progress(done, len(turns))
            run = run_job(
                Job(engines[number].model, [SlideRequest(slide)], Path(scratch, str(done))), Worker(engines[number])
            )
            # The first turn compiles.
            if repeat:
                times[number].append((run.seconds, run.stage_seconds["network"]))
        on_progress(len(turns), len(turns))
    return np.median(times, axis=1)


def measure_costs(settings: SearchSettings, on_progress: Callable[[int, int], None]) -> np.ndarray:
    """`[13, 4]` seconds whose sum over an architecture's options is its time for a biopsy.

    Each option is timed as a change to the smallest network. The middle modules are alike, so they change together.
    """
    middle = tuple(range(len(OPTIONS))[MIDDLE])
    groups = [middle, *((decision,) for decision in range(len(OPTIONS)) if decision not in middle)]
    changes = [(group, size) for group in groups for size in KERNELS if size != _SMALLEST[group[0]]]
    probes = [tuple(size if d in group else kernel for d, kernel in enumerate(_SMALLEST)) for group, size in changes]
    architectures = [Architecture(kernels, settings.width) for kernels in (_SMALLEST, *probes)]
    whole, network = time_biopsy(architectures, settings.changed({"members": 1}), on_progress).T
    costs = np.zeros((len(OPTIONS), len(KERNELS) + 1))
    for (group, size), seconds in zip(changes, network[1:], strict=True):
        costs[group, KERNELS.index(size)] = max(seconds - network[0], 0) / len(group)
    # A larger kernel is never quicker, whatever the noise says.
    costs[:, : len(KERNELS)] = np.maximum.accumulate(costs[:, : len(KERNELS)], axis=1)
    costs[0] += network[0]
    costs *= settings.members
    costs[0] += statistics.median(whole - network)
    return costs


def _engine(architecture: Architecture, settings: SearchSettings) -> Engine:
    reading = settings.model_dump(include={"mpp", "stain_target"})
    described = ModelSettings(name="timed", architecture=architecture, trained=False, **reading)
    return Engine(Model(described, (Xception(architecture).weights(),) * settings.members))

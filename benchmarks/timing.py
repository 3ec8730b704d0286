"""Timing rivals on a machine whose speed drifts."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax.monitoring

from gleason_jax.common.errors import SlideError, UsageError


@contextmanager
def compilations_of(function: str) -> Iterator[list[float]]:
    """Gathers the seconds of each compilation of the jitted function of that name, cached or not."""
    seconds: list[float] = []

    def listen(event: str, duration_secs: float, **details: str | int) -> None:
        if event.endswith("backend_compile_duration") and function in str(details.get("fun_name")):
            seconds.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def medians_in_turns(jobs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Seconds of each job. They take turns, and a first turn that warms them up is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + repeats):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def alone(function: Any, *arguments: object) -> Any:
    """Runs in a fresh process, so that each side has its own peak memory and no threads of the other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except SlideError as error:
            raise UsageError(f"A slide cannot be graded: {error}") from error

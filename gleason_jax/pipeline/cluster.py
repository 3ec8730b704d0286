"""Workers on a Ray cluster. They read the slides themselves, and send their results back to be stored."""

import logging
import signal
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from gleason_jax.common.errors import RunError, UsageError
from gleason_jax.common.extras import needing_extra
from gleason_jax.common.remote.patience import giving_up_after
from gleason_jax.common.vocabulary import Context, Precision
from gleason_jax.grading.result import SlideResult
from gleason_jax.inference.engine import Engine
from gleason_jax.models.model import Model
from gleason_jax.pipeline.clock import StageClock
from gleason_jax.pipeline.opening import Advance
from gleason_jax.pipeline.worker import Worker
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.slides.requests import SlideRequest

with needing_extra("ray", "A cluster"):
    import ray

# A second task is read while the first is computed, and a lost worker loses little.
_SLIDES_A_TASK, _TASKS_A_WORKER = 8, 2
_MAX_LOSSES_A_SLIDE = 3
_WAIT_FOR_WORKERS_SECONDS = 600
_CONNECT_SECONDS = 20


class _Actor:
    def start(self, model: Model, context: Context | None, precision: Precision | None, timeout: float) -> dict:
        self._worker = Worker(Engine(model, context, precision), timeout)
        return self._worker.describe()

    def finish(self, requests: Sequence[SlideRequest]) -> tuple[list[FinishedSlide], StageClock]:
        clock = StageClock()
        with giving_up_after(self._worker.timeout):
            return [finished for _, finished in self._worker.finish(requests, clock, lambda _: None)], clock


class Cluster:
    """One worker for each GPU or, without GPUs, for each node."""

    def __init__(self, model: Model, context: Context | None, precision: Precision | None, timeout: float) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        gpus = int(ray.cluster_resources().get("GPU", 0))
        if not (gpus or nodes):
            raise UsageError("The Ray cluster has no node with CPUs or GPUs.")
        needs = {"num_gpus": 1, "num_cpus": 0} if gpus else {"num_cpus": min(node["CPU"] for node in nodes)}
        self._actors: Any = ray.remote(**needs, max_concurrency=_TASKS_A_WORKER, scheduling_strategy="SPREAD")(_Actor)  # type: ignore[call-overload]
        self._model, self._size = model, gpus or len(nodes)
        self._settings = [ray.put(model), context, precision, timeout]
        # Calls of `start` under way, each with its actor.
        self._starting: dict[Any, Any] = {}
        self._described: dict[str, str] = {}

    def describe(self) -> dict[str, str]:
        if not self._described:
            self._hire()
            (first,) = self._wait(list(self._starting), _WAIT_FOR_WORKERS_SECONDS)
            self._described = self._answer(first)
            # The others take the first one's precision, so that a slide's result does not depend on who grades it.
            self._settings[2] = self._described["precision"]
        return self._described | {"device": f"{self._size} Ray workers, the first with {self._described['device']}"}

    def finish(
        self, requests: Sequence[SlideRequest], clock: StageClock, advance: Advance
    ) -> Iterator[tuple[int, FinishedSlide]]:
        size = max(1, min(_SLIDES_A_TASK, len(requests) // (self._size * _TASKS_A_WORKER)))
        waiting = deque(list(range(len(requests))[start : start + size]) for start in range(0, len(requests), size))
        running: dict[Any, tuple[Any, list[int]]] = {}
        free: deque[Any] = deque()
        lost: set[Any] = set()
        losses: Counter[int] = Counter()
        self.describe()
        for _ in range(min(self._size, len(waiting)) - 1):
            self._hire()
        while waiting or running:
            while waiting and free:
                if (actor := free.popleft()) not in lost:
                    numbers = waiting.popleft()
                    running[actor.finish.remote([requests[n].absolute() for n in numbers])] = actor, numbers
            (call,) = self._wait([*running, *self._starting], None if running else _WAIT_FOR_WORKERS_SECONDS)
            actor, numbers = running.pop(call) if call in running else (self._starting.pop(call), [])
            try:
                answer = self._answer(call)
            except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.OutOfMemoryError):
                if actor not in lost:
                    lost.add(actor)
                    ray.kill(actor)
                    if len(lost) > _MAX_LOSSES_A_SLIDE * (self._size + len(requests)):
                        raise RunError("Ray workers keep dying. The slides that are finished are kept.") from None
                    self._hire()
                losses.update(numbers)
                # One at a time, so that a slide which kills its worker takes no others down again.
                waiting.extend([number] for number in numbers if losses[number] < _MAX_LOSSES_A_SLIDE)
                done = [(n, self._given_up(requests[n])) for n in numbers if losses[n] >= _MAX_LOSSES_A_SLIDE]
            else:
                free.extend([actor] * (1 if numbers else _TASKS_A_WORKER))
                done = list(zip(numbers, answer[0], strict=True)) if numbers else []
                if numbers:
                    clock.include(answer[1])
            advance(len(done))
            yield from done

    def _hire(self) -> None:
        actor = self._actors.remote()
        self._starting[actor.start.remote(*self._settings)] = actor

    def _given_up(self, request: SlideRequest) -> FinishedSlide:
        message = f"{_MAX_LOSSES_A_SLIDE} Ray workers died while they had this slide."
        result = SlideResult(str(request.path), "failed", self._model.label, self._described["context"], message)
        return FinishedSlide(replace(result, precision=self._described["precision"]))

    @staticmethod
    def _wait(calls: list[Any], patience: float | None) -> list[Any]:
        started = time.monotonic()
        # In short waits, so that signals are handled.
        while not (ready := ray.wait(calls, timeout=1)[0]):
            if patience and time.monotonic() - started > patience:
                raise RunError(
                    f"No Ray worker has been free for {patience:g} s. The slides that are finished are kept."
                )
        return ready

    @staticmethod
    def _answer(call: Any) -> Any:
        try:
            return ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise RunError(f"A Ray worker failed: {error.cause}") from error


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Joins the cluster at `address`. A connection that the caller has made already is used, and left open."""
    if ray.is_initialized():
        yield
        return
    _check_listening(address)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise UsageError(f"Ray's authentication failed for the cluster at {address}. {error}") from error
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UsageError(f"The Ray cluster at {address} cannot be joined: {error.__cause__ or error}") from error
    finally:
        # Ray takes this signal over, and the run would stop without a word and with another exit status.
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        ray.shutdown()


def _check_listening(address: str) -> None:
    """Ray would try a wrong HOST:PORT for many minutes, and then not say what was wrong with it."""
    try:
        parts = urlsplit(f"//{address.removeprefix('ray://')}")
        if parts.port is not None:
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise UsageError(f"There is no Ray cluster at {address}: {error}") from error

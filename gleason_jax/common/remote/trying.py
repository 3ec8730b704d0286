"""Running requests: many at once on fsspec's event loop, each with a time limit and further tries."""

import asyncio
import concurrent.futures
import os
import random
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from fsspec.asyn import get_loop

from gleason_jax.common.locations import Url
from gleason_jax.common.remote import patience, schemes
from gleason_jax.common.remote.answers import PassingError, SilenceError, in_own_words
from gleason_jax.common.remote.schemes import Answer
from gleason_jax.common.remote.versions import RemoteError, Span

Result = TypeVar("Result")

TRIES = 12
FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 4.0
_STALLS_A_TIMEOUT = 4
_LISTING_TIMEOUTS = 2
# A trickle is no progress.
_PROGRESS_BYTES = 1 << 14
# Once a server has not answered any try, its other files get two tries each for this long, or until it answers.
_SILENCE_SECONDS = 300

_silent_since: dict[str, float] = {}
_slots: dict[str, asyncio.Semaphore] = {}
_exiting = threading.Event()
# `atexit` comes too late: Python first waits for the threads of a stopped run.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    # A forked child gets another event loop, and its parent's connections are of no use there.
    os.register_at_fork(after_in_child=_slots.clear)
    os.register_at_fork(after_in_child=schemes.forget_connections)


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    future = asyncio.run_coroutine_threadsafe(work, get_loop())
    try:
        while not concurrent.futures.wait([future], timeout=0.2).done:
            if _exiting.is_set():
                raise RemoteError("the run was stopped")
        return future.result()
    finally:
        future.cancel()


async def all_of(works: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """The first failure ends the others."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def ask(url: Url, span: Span | None, take: Callable[[Answer], Awaitable[Result]]) -> Result:
    """What `take` makes of the answer to a GET. It may raise `PassingError` for another try."""

    async def attempt(has_progressed: Callable[[], None]) -> Result:
        async with schemes.get(url, span and f"bytes={span[0]}-{span[1] - 1}") as answer:
            _silent_since.pop(url.host, None)
            uncounted = 0

            async def read(count: int) -> bytes:
                nonlocal uncounted
                block = await answer.read(count)
                if (uncounted := uncounted + len(block)) >= _PROGRESS_BYTES:
                    uncounted = 0
                    has_progressed()
                return block

            return await take(answer._replace(read=read))

    return await _persist(url, attempt, patience.timeout() / _STALLS_A_TIMEOUT)


async def listing(url: Url) -> list[str]:
    """It shows no progress, and a large one takes many requests, so each try has much longer."""
    return await _persist(url, lambda _has_progressed: schemes.list_files(url), _LISTING_TIMEOUTS * patience.timeout())


async def _persist(
    url: Url, attempt: Callable[[Callable[[], None]], Awaitable[Result]], stall_seconds: float
) -> Result:
    slots = _slots.setdefault(url.host, asyncio.Semaphore(schemes.REQUESTS_AT_ONCE))
    tries = stalls = 0
    while True:
        try:
            async with slots:
                return await _in_time(attempt, stall_seconds)
        except PassingError as error:
            failure: RemoteError = error
        except RemoteError:
            raise
        except Exception as error:  # Each library has error types of its own.
            failure, stalls = in_own_words(error), stalls + isinstance(error, TimeoutError)
        # Raised out here, so that no traceback leads on to the library's error.
        if not isinstance(failure, PassingError):
            raise failure
        tries += 1
        is_silent = time.monotonic() < _silent_since.get(url.host, -_SILENCE_SECONDS) + _SILENCE_SECONDS
        if tries == TRIES or stalls == _STALLS_A_TIMEOUT or (is_silent and tries > 1):
            if isinstance(failure, SilenceError):
                _silent_since[url.host] = time.monotonic()
            raise RemoteError(f"{failure}, in {tries} tries")
        await asyncio.sleep(
            min(FIRST_PAUSE_SECONDS * 2 ** (tries - 1), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
        )


async def _in_time(attempt: Callable[[Callable[[], None]], Awaitable[Result]], seconds: float) -> Result:
    async with asyncio.timeout(seconds) as limit:
        return await attempt(lambda: limit.reschedule(asyncio.get_running_loop().time() + seconds))

"""Processes that open slides, so that a decoder which crashes or hangs costs one slide.

They also keep decoding clear of the main process's interpreter lock. They are started as plain programs,
because `multiprocessing` would run the user's script again in each.
"""

import contextlib
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from gleason_jax.common.errors import SlideError
from gleason_jax.common.remote.service import copies
from gleason_jax.slides.relaying import Question

Result = TypeVar("Result")

DEFAULT_TIMEOUT = 120.0
_START_SECONDS = 120.0
_WIDE_PIPE_BYTES = 1 << 20
# Linux lets a user's pipes hold 64 MiB in all, and past that shrinks every new one, of any program.
_wide_pipes = threading.Semaphore(32)


class _Reader:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gleason_jax.slides.reader_main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C is for the run to handle. A reader ends when its input closes.
            start_new_session=True,
        )
        # `None` as a sign of life, a `LogRecord`, a `Question`, (value, error message), or `EOFError` at the end.
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(Exception), self.process.stdin, self.process.stdout, _widened(self.process.stdout):
            while True:
                self._answers.put(pickle.load(self.process.stdout))
        self.process.kill()
        self.process.wait()
        copies.let_go(self.process.pid)
        self._answers.put(EOFError)

    def _send(self, message: object) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):
            pickle.dump(message, self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()

    def call(self, job: tuple, timeout: float) -> tuple[Any, str | None]:
        self._send(job)
        try:
            answer = self._answers.get(timeout=max(timeout, _START_SECONDS))
            while answer is None or isinstance(answer, logging.LogRecord | Question):
                if isinstance(answer, Question):
                    self._send(answer.reply())
                    # It may have died meanwhile, with a copy now in its name.
                    if self.process.returncode is not None:
                        copies.let_go(self.process.pid)
                elif answer and (log := logging.getLogger(answer.name)).isEnabledFor(answer.levelno):
                    log.handle(answer)
                answer = self._answers.get(timeout=timeout)
        except queue.Empty:
            self.process.kill()
            raise SlideError(f"Reading made no progress for {timeout:g} s: the decoder or the storage hangs.") from None
        if answer is EOFError:
            code = self.process.returncode
            raise SlideError(f"The decoder crashed: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}.")
        return answer


@contextlib.contextmanager
def _widened(pipe: IO[bytes]) -> Iterator[None]:
    """Lets `pipe` carry pixels in fewer steps, if the user's quota has room. It works either way."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and _wide_pipes.acquire(blocking=False):
            import fcntl

            stack.callback(_wide_pipes.release)
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)
        yield


# Kept from run to run, since starting one takes half a second.
_idle: list[_Reader] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start_reader() -> None:
    """Starts a reader process ahead of need, so that it loads its libraries while the caller loads its own."""
    if not _idle:
        _idle.append(_Reader())


class Readers:
    """One run's use of the readers. `timeout` is in seconds without a tile decoded."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._timeout = timeout
        self._busy: set[_Reader] = set()
        self._is_closed = False
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Runs `function(*arguments, on_tile)` in a reader process. Whatever goes wrong in it is a `SlideError`."""
        reader = self._take()
        try:
            value, message = reader.call((function, arguments), self._timeout)
        finally:
            with self._lock:
                self._busy.remove(reader)
        if not self._is_closed:
            _idle.append(reader)
        else:
            reader.process.kill()
        if message is not None:
            raise SlideError(message)
        return value

    def close(self) -> None:
        """Ends the calls under way, and removes the temporary copies that nobody reads."""
        with self._lock:
            self._is_closed = True
            for reader in self._busy:
                reader.process.kill()
        copies.remove_unused()

    def _take(self) -> _Reader:
        with self._lock:
            if self._is_closed:
                raise SlideError("The run was stopped.")
            try:
                while (reader := _idle.pop()).process.poll() is not None:
                    pass
            except IndexError:
                reader = _Reader()
            self._busy.add(reader)
            return reader

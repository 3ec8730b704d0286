"""Stopping a command through its clean-up, however often Ctrl-C is pressed."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# For this long after a signal, further ones are taken as the same request.
PATIENCE_SECONDS = 3.0

_first_signal_time: float | None = None


class Stopped(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def stopping_on(signal_number: int) -> Iterator[None]:
    """The first signal raises `Stopped`. One that comes after `PATIENCE_SECONDS` ends the process at once."""
    before = signal.getsignal(signal_number)
    # A job that was started in the background ignores Ctrl-C, and must go on doing so.
    if before == signal.SIG_IGN or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal_number, _on_signal)
    try:
        yield
    finally:
        # A stopping process keeps the handler. On its way out Python waits for the threads that are in XLA, and if an
        # exception broke that wait, it would free what they are using.
        if _first_signal_time is None:
            signal.signal(signal_number, before)


def _on_signal(signal_number: int, _frame: object) -> None:
    global _first_signal_time
    if _first_signal_time is None:
        _first_signal_time = time.monotonic()
        raise Stopped(signal_number)
    if time.monotonic() - _first_signal_time > PATIENCE_SECONDS:
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

"""The program of a reader process: it takes pickled calls on its input and answers them on its output."""

import logging
import logging.handlers
import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable

import gleason_jax.slides.survey  # noqa: F401 Loaded while the run is still starting.
from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.remote import file as remote
from gleason_jax.slides.relaying import Relay, Reply

_SIGN_OF_LIFE_SECONDS = 0.2


class _Forwarding(logging.handlers.QueueHandler):
    """Sends warnings to the run, since nobody sees what a reader prints."""

    def __init__(self, send: Callable[[logging.LogRecord], object]) -> None:
        super().__init__(queue.SimpleQueue())
        self._send = send

    def enqueue(self, record: logging.LogRecord) -> None:
        self._send(record)


def main() -> None:
    # What a library prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    jobs: queue.SimpleQueue[tuple] = queue.SimpleQueue()
    sending, last_sent, is_busy = threading.Lock(), 0.0, False

    def listen() -> None:
        try:
            while True:
                if isinstance(message := pickle.load(sys.stdin.buffer), Reply):
                    relay.replies.put(message)
                else:
                    jobs.put(message)
        finally:
            # Even in the middle of a job, so that a killed run leaves nothing behind.
            os._exit(0)

    def send(answer: object, ends_job: bool) -> bool:
        nonlocal last_sent, is_busy
        with sending:
            # After an error, other threads may still be decoding tiles of the job that has ended.
            if not is_busy:
                return False
            last_sent, is_busy = time.monotonic(), not ends_job
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
            return True

    def on_tile() -> None:
        if time.monotonic() - last_sent > _SIGN_OF_LIFE_SECONDS:
            send(None, ends_job=False)

    remote.relay = relay = Relay(lambda question: send(question, ends_job=False))
    logging.getLogger("gleason_jax").addHandler(_Forwarding(lambda record: send(record, ends_job=False)))
    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = jobs.get()
        is_busy = True
        send(None, ends_job=False)
        try:
            send((function(*arguments, on_tile), None), ends_job=True)
        except (SlideError, UsageError, OSError) as error:
            send((None, str(error)), ends_job=True)
        except Exception as error:  # A file broken in a way nobody foresaw must not end the whole cohort.
            send((None, f"The slide cannot be read: {type(error).__name__}: {error}"), ends_job=True)


if __name__ == "__main__":
    main()

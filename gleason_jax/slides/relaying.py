"""How a reader process gets at files on servers: it has the run's process fetch them."""

import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gleason_jax.common.errors import UsageError
from gleason_jax.common.remote.versions import RemoteError


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class Question:
    """A call of one of `remote.service`'s functions."""

    function: Callable[..., Any]
    arguments: tuple

    def reply(self) -> Reply:
        try:
            return Reply(self.function(*self.arguments))
        except (RemoteError, UsageError) as error:
            return Reply(error=error)
        except OSError as error:
            return Reply(error=RemoteError(f"its temporary copy cannot be used ({error.strerror})"))


class Relay:
    """The reader's side. `send` says whether the question went out, which it does only during a job."""

    def __init__(self, send: Callable[[Question], bool]) -> None:
        self.replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._send, self._asking = send, threading.Lock()

    def __call__(self, function: Callable[..., Any], *arguments: object) -> Any:
        with self._asking:
            if not self._send(Question(function, arguments)):
                raise RemoteError("its reading has ended")
            reply = self.replies.get()
        if reply.error:
            raise reply.error
        return reply.value

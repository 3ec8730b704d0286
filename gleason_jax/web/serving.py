"""Where a server listens, and running it there."""

import contextlib
import os
import socket
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from gleason_jax.common.errors import UsageError
from gleason_jax.web.guards import LOOPBACK_HOSTS

_SECONDS_TO_FINISH = 3


@dataclass(frozen=True)
class Address:
    """Any host but loopback needs TLS. `other_names` are those that browsers reach the server by."""

    host: str
    port: int
    other_names: Sequence[str] = ()
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if self.host not in LOOPBACK_HOSTS and not (self.certificate and self.key):
            raise UsageError(
                f"On {self.host}, passwords and pictures would cross the network readable. "
                "Give --certificate and --key."
            )
        if self.key and not self.certificate:
            raise UsageError("--key needs its --certificate.")

    @property
    def names(self) -> tuple[str, ...]:
        """The host names to answer to."""
        return *LOOPBACK_HOSTS, self.host, *self.other_names

    @property
    def url(self) -> str:
        name = self.other_names[0] if self.other_names and self.host not in LOOPBACK_HOSTS else self.host
        return f"{'https' if self.certificate else 'http'}://{f'[{name}]' if ':' in name else name}:{self.port}"

    def serve(self, app: FastAPI, on_listening: Callable[[], None]) -> None:
        """Answers requests until Ctrl-C. A browser may connect from the moment that `on_listening` is called."""
        config = uvicorn.Config(
            app,
            ssl_certfile=self.certificate,
            ssl_keyfile=self.key,
            log_config=None,
            log_level="warning",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        try:
            config.load()
        except ssl.SSLError as error:
            raise UsageError(f"--certificate and --key are not a PEM certificate and its key: {error}") from error
        with self._listen() as listener, contextlib.suppress(KeyboardInterrupt):
            on_listening()
            uvicorn.Server(config).run([listener])

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
            raise UsageError(f"Port {self.port} of {self.host} cannot be used: {cause}. Choose another.") from error
        # Or a small answer would wait 40 ms for the browser to acknowledge its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

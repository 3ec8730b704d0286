"""A file on a server, for any process: its version, its bytes as a file object, or a copy on disk."""

import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gleason_jax.common.locations import Location, Url
from gleason_jax.common.remote import service
from gleason_jax.common.remote.pages import page_bytes
from gleason_jax.common.remote.versions import RemoteError, Span, Version
from gleason_jax.common.threads import map_ahead

_FETCHED_TOGETHER = 16 << 20
# A TIFF's tags are read a few bytes at a time, and their values follow them.
_PAGES_AHEAD = 8
_ASKED_AT_ONCE = 32


def _call_here(function: Callable[..., Any], *arguments: object) -> Any:
    return function(*arguments)


# Calls a function of `service`. A reader process puts the way to its run's process here.
relay: Callable[..., Any] = _call_here


def version(url: Url, anew: bool = False) -> Version:
    """As the server has stated it in the last few seconds, or with `anew` now."""
    return relay(service.version, url, anew)


def versions(urls: Sequence[Url]) -> list[Version | RemoteError]:
    """Asks for all anew, many at once."""

    def outcome(url: Url) -> Version | RemoteError:
        try:
            return version(url, anew=True)
        except RemoteError as error:
            return error

    return list(map_ahead(outcome, urls, _ASKED_AT_ONCE))


def forget(url: Url) -> None:
    with suppress(RemoteError):
        relay(service.forget, url)


def read_whole(url: Url) -> bytes:
    """For a table or outlines. It never touches the disk, since a table may hold signed links."""
    return relay(service.read_whole, url)


def files_below(folder: Url) -> list[str]:
    """The paths of all objects below a bucket's folder."""
    return relay(service.files_below, folder)


@contextmanager
def on_disk(location: Location, wanted: Version | None = None) -> Iterator[Path]:
    """The file itself, or a temporary copy."""
    if isinstance(location, Path):
        yield location
        return
    path = relay(service.hold_copy, location, wanted or version(location), os.getpid())
    try:
        yield path
    finally:
        with suppress(RemoteError):
            relay(service.let_go, os.getpid(), path)


class RemoteFile(io.RawIOBase):
    """One version of a file, to read from. Say what will be read with `expect`, and it is fetched all at once."""

    def __init__(self, url: Url) -> None:
        self.name, self.version = url.name, version(url)
        # The first failure, for a caller whose library hides it.
        self.failure: RemoteError | None = None
        self._url, self._position = url, 0
        if (size := self.version.size) is None:
            with on_disk(url, self.version) as copy:
                size = copy.stat().st_size
        self.size = size
        self._expected: dict[Span, None] = {}
        self._fetched: dict[Span, bytes] = {}
        self._ahead: tuple[int, bytes] = 0, b""
        self._lock = threading.Lock()

    def expect(self, spans: Iterable[Span]) -> None:
        """Each will be read once and whole, in about this order."""
        with self._lock:
            within = ((start, min(stop, self.size)) for start, stop in spans if start < min(stop, self.size))
            self._expected |= dict.fromkeys(span for span in within if span not in self._fetched)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := int(offset) + (0, self._position, self.size)[whence]) < 0:
            raise ValueError("a position lies before the file's start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        start, stop = self._position, self.size if size is None or size < 0 else self._position + int(size)
        if start >= (stop := min(stop, self.size)):
            return b""
        with self._lock:
            found = self._read((start, stop))
        self._position = stop
        return found

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        found = self.read(len(view))
        view[: len(found)] = found
        return len(found)

    def _read(self, span: Span) -> bytes:
        if span in self._expected:
            self._fetch_expected(span)
        if span in self._fetched:
            return self._fetched.pop(span)
        (start, stop), (offset, block) = span, self._ahead
        if not offset <= start <= stop <= offset + len(block):
            end = min(max(stop, start + _PAGES_AHEAD * page_bytes(self.size)), self.size)
            offset, block = self._ahead = start, self._fetch([(start, end)])[0]
        return block[start - offset : stop - offset]

    def _fetch_expected(self, first: Span) -> None:
        spans, total = {first: None}, 0
        for span in self._expected:
            if (total := total + span[1] - span[0]) > _FETCHED_TOGETHER:
                break
            spans[span] = None
        for span in spans:
            del self._expected[span]
        # What was expected and never read must not pile up in a slide that stays open.
        if sum(map(len, self._fetched.values())) > _FETCHED_TOGETHER:
            self._fetched.clear()
        self._fetched |= zip(spans, self._fetch(list(spans)), strict=True)

    def _fetch(self, spans: list[Span]) -> list[bytes]:
        try:
            return relay(service.read, self._url, self.version, self.size, spans)
        except RemoteError as error:
            self.failure = self.failure or error
            raise

"""What a process knows and keeps of files on servers. Reader processes have their run's process call this.

So a run has one set of connections and of credentials, a tile is fetched once whichever reader needs it, and a reader
that is killed leaves no copy behind.
"""

import functools
import io
import os
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from gleason_jax.common.locations import Url
from gleason_jax.common.remote.copies import Copies
from gleason_jax.common.remote.pages import Pages
from gleason_jax.common.remote.versions import ChangedError, RemoteError, Span, Version

# A version that the server has confirmed this lately is not asked for again.
_FRESH_SECONDS = 5
_KNOWN_FILES = 1024
_MOST_BYTES_IN_MEMORY = 256_000_000
_COPIED_AT_ONCE, _COPIED_A_REQUEST = 16, 4 << 20


@dataclass(eq=False)
class _File:
    """One version of one file. Its pages and its copy are kept under this object."""

    version: Version
    confirmed: float = field(default_factory=time.monotonic)
    serves_ranges: bool = True
    # Of the first whole download. Without a tag, only this shows that a second one is the same.
    checksum: int | None = None


_files: OrderedDict[tuple[str, str], _File] = OrderedDict()
_lock = threading.Lock()
_pages, copies = Pages(), Copies()


def version(url: Url, anew: bool) -> Version:
    return _known(url, anew).version


def serves_ranges(url: Url) -> bool:
    return _known(url, anew=False).serves_ranges


def read(url: Url, wanted: Version, size: int, spans: Sequence[Span]) -> list[bytes]:
    file = _as_wanted(url, wanted)
    return _pages.read(file, size, spans, functools.partial(_fetch, url, file))


def read_whole(url: Url) -> bytes:
    from gleason_jax.common.remote import fetching

    fetching.download(url, whole := io.BytesIO(), _MOST_BYTES_IN_MEMORY)
    return whole.getvalue()


def files_below(folder: Url) -> list[str]:
    from gleason_jax.common.remote import fetching

    return fetching.list_files(folder)


def hold_copy(url: Url, wanted: Version, holder: int) -> Path:
    return _hold(url, _as_wanted(url, wanted), holder)


def let_go(holder: int, path: Path) -> None:
    copies.let_go(holder, path)


def forget(url: Url) -> None:
    """After a failure, so that the next try fetches all anew."""
    with _lock:
        _files.pop((url.address, url.login), None)


def _known(url: Url, anew: bool) -> _File:
    from gleason_jax.common.remote import fetching

    old = _files.get(key := (url.address, url.login))
    if old and not anew and time.monotonic() < old.confirmed + _FRESH_SECONDS:
        return old
    try:
        found, serves_ranges = fetching.ask_version(url)
    except RemoteError:
        forget(url)
        raise
    with _lock:
        file = _files.pop(key, None)
        _files[key] = file = file if file and file.version == found else _File(found, serves_ranges=serves_ranges)
        file.confirmed = time.monotonic()
        if len(_files) > _KNOWN_FILES:
            _files.popitem(last=False)
    return file


def _as_wanted(url: Url, wanted: Version) -> _File:
    file = _files.get((url.address, url.login)) or _known(url, anew=True)
    if file.version != wanted:
        raise ChangedError
    return file


def _fetch(url: Url, file: _File, spans: list[Span]) -> list[bytes]:
    if (blocks := _fetch_parts(url, file, spans)) is not None:
        return blocks
    path = _hold(url, file, os.getpid())
    try:
        with path.open("rb") as opened:
            return [(opened.seek(start), opened.read(stop - start))[1] for start, stop in spans]
    finally:
        copies.let_go(os.getpid(), path)


def _fetch_parts(url: Url, file: _File, spans: list[Span]) -> list[bytes] | None:
    """`None` if the server ignores ranges."""
    from gleason_jax.common.remote import fetching

    if not file.serves_ranges:
        return None
    try:
        blocks = fetching.fetch(url, file.version, spans)
    except fetching.NoRangesError:
        file.serves_ranges = False
        return None
    except ChangedError:
        forget(url)
        raise
    file.confirmed = time.monotonic()
    return blocks


def _hold(url: Url, file: _File, holder: int) -> Path:
    # Libraries go by the ending.
    name = re.sub(r"[^\w.]+", "-", url.name, flags=re.ASCII)[-100:].lstrip(".") or "file"
    return copies.hold(file, name, file.version.size, holder, functools.partial(_write_copy, url, file))


def _write_copy(url: Url, file: _File, copy: IO[bytes], most_bytes: int) -> None:
    """In parts if it can be, since they come faster and a broken connection costs only one."""
    from gleason_jax.common.remote import fetching

    size = file.version.size or 0
    spans = [(start, min(start + _COPIED_A_REQUEST, size)) for start in range(0, size, _COPIED_A_REQUEST)]
    for first in range(0, len(spans), _COPIED_AT_ONCE):
        for block in _fetch_parts(url, file, spans[first : first + _COPIED_AT_ONCE]) or ():
            fetching.write(copy, block)
    if not file.serves_ranges:
        checksum = fetching.download(url, copy, most_bytes, file.version)
        if file.checksum not in (None, checksum):
            forget(url)
            raise ChangedError
        file.checksum = checksum

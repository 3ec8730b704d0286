"""Temporary copies, for libraries that read only from disk and for servers that ignore byte ranges."""

import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from gleason_jax.common.remote import patience
from gleason_jax.common.remote.versions import RemoteError

MOST_BYTES = 20_000_000_000
# A slide's copy lies unused between finding its tissue and reading it, while other slides are read.
_MOST_COPIES = 16


@dataclass
class _Copy:
    size: int
    # It is removed when Python ends, at the latest. Only the user can enter it.
    folder: tempfile.TemporaryDirectory = field(
        default_factory=lambda: tempfile.TemporaryDirectory(prefix="gleason-jax-")
    )
    # The ids of the processes that use it, once for each use.
    holders: list[int] = field(default_factory=list)
    is_whole: bool = False
    writing: threading.Lock = field(default_factory=threading.Lock)


class Copies:
    """Together they take at most `MOST_BYTES`, and half of the room in the temporary folder."""

    def __init__(self) -> None:
        self._copies: OrderedDict[Hashable, _Copy] = OrderedDict()
        self._change = threading.Condition()

    def hold(
        self, file: Hashable, name: str, size: int | None, holder: int, write: Callable[[IO[bytes], int], None]
    ) -> Path:
        """The copy stays until `holder` lets it go. If there is none, `write` fills it with at most so many bytes."""
        with self._change:
            if not self._change.wait_for(
                lambda: file in self._copies or self._make_room(size or 0), patience.timeout()
            ):
                raise RemoteError("the copies of other slides leave no room for its own; set TMPDIR to a larger disk")
            if file not in self._copies:
                self._copies[file] = _Copy(size or 0)
            self._copies.move_to_end(file)
            (copy := self._copies[file]).holders.append(holder)
            room = self._limit() - sum(other.size for other in self._copies.values() if other is not copy)
        path = Path(copy.folder.name, name)
        try:
            with copy.writing:
                if not copy.is_whole:
                    with path.open("wb") as opened:
                        write(opened, size or room)
                    copy.size, copy.is_whole = path.stat().st_size, True
        except BaseException:
            self.let_go(holder, path)
            raise
        return path

    def let_go(self, holder: int, path: Path | None = None) -> None:
        """Ends one use of a copy, or without a `path` all uses by a process that has ended."""
        with self._change:
            for copy in self._copies.values():
                if path is None:
                    copy.holders = [other for other in copy.holders if other != holder]
                elif path.parent == Path(copy.folder.name) and holder in copy.holders:
                    copy.holders.remove(holder)
            self._change.notify_all()

    def remove_unused(self) -> None:
        with self._change:
            while self._remove_oldest():
                pass

    def _make_room(self, size: int) -> bool:
        if size > (limit := self._limit()):
            raise RemoteError(
                f"it needs a temporary copy of {size / 1e9:.3g} GB, and the limit here is {limit / 1e9:.3g} GB; "
                "copy it to a disk yourself"
            )
        while len(self._copies) >= _MOST_COPIES and self._remove_oldest():
            pass
        while size + sum(copy.size for copy in self._copies.values()) > limit:
            if not self._remove_oldest():
                return False
        return True

    def _limit(self) -> int:
        used = sum(copy.size for copy in self._copies.values() if copy.is_whole)
        return min(MOST_BYTES, (shutil.disk_usage(tempfile.gettempdir()).free + used) // 2)

    def _remove_oldest(self) -> bool:
        for file, copy in self._copies.items():
            if not copy.holders:
                self._copies.pop(file).folder.cleanup()
                return True
        return False

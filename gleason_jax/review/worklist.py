"""A results folder's rows, kept up to date while other commands add to it."""

import json
import threading
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from gleason_jax.common.files import digest
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.reports.listing import listed_slide
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.results.verdicts import Verdict
from gleason_jax.review.standing import Standing, model_call

# A folder that takes longer than this to read is not read again at once, or a running `grade` would stall the page.
_QUICK_SECONDS, _REST_FACTOR = 0.5, 10


class Rows:
    """The folder at one moment."""

    def __init__(self, folder: Path) -> None:
        self.store = ResultStore(folder)
        self.by_key: Mapping[str, ListedSlide] = {row.planned.key: row for row in self.store.rows()}
        self.version = uuid.uuid4().hex
        self.calls = {key: model_call(row.result) for key, row in self.by_key.items()}
        # JSON. It is made now, since that would take longer than all else that a page needs to open.
        self.listing = self._list()

    def standing(self, verdict: Verdict) -> Standing:
        return Standing(verdict, self.by_key[verdict.key].result, self.calls[verdict.key])

    def _list(self) -> bytes:
        slides = [listed_slide(row.result) | {"key": key} for key, row in self.by_key.items()]
        folder, notices = self.store.folder.resolve(), {row.result.notice for row in self.by_key.values()} - {""}
        about = {"id": digest(str(folder)), "version": self.version, "name": folder.name, "grades": GRADES}
        return json.dumps({**about, "notices": sorted(notices), "slides": slides}, separators=(",", ":")).encode()


class Worklist:
    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._read()

    def rows(self, is_urgent: bool = False) -> Rows:
        """A large folder's rows can be some seconds old, unless it `is_urgent`."""
        with self._lock:
            if (is_urgent or time.monotonic() >= self._next_look) and self._rows.store.is_outdated():
                self._read()
            return self._rows

    def _read(self) -> None:
        started = time.monotonic()
        self._rows = Rows(self.folder)
        seconds = time.monotonic() - started
        self._next_look = time.monotonic() + _REST_FACTOR * seconds * (seconds > _QUICK_SECONDS)

"""What readers say of a folder's slides. Each reader has a file that is only added to, so no verdict is ever lost."""

import json
import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from gleason_jax.common import json_lines
from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import digest
from gleason_jax.common.vocabulary import CLASSES, Status
from gleason_jax.results.plans import readable_name
from gleason_jax.slides.slide import MAX_SIDE_PX
from gleason_jax.tables import name_key

FORMAT_VERSION = 1
REVIEW_FOLDER = "review"
MAX_NOTE, MAX_REGIONS = 10_000, 1000
BENIGN, UNDECIDED = "benign", "undecided"

Score = Literal["benign", "3+3", "3+4", "4+3", "4+4", "3+5", "5+3", "4+5", "5+4", "5+5", "undecided"]
_Coordinate = Annotated[float, Field(ge=-MAX_SIDE_PX, le=2 * MAX_SIDE_PX, allow_inf_nan=False)]
_Ring = Annotated[tuple[tuple[_Coordinate, _Coordinate], ...], Field(min_length=3)]

_log = logging.getLogger(__name__)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class ModelCall(_Record):
    """What a model said of a slide."""

    model: str = Field(max_length=500)
    status: Status
    # "benign" or a Gleason score, if the slide was graded.
    score: Score | None


class Relabelled(_Record):
    """Rings are (x, y) in level-0 pixels from the slide's own corner. A point inside an odd number of them is in it."""

    label: Literal["non-tumor", "GP3", "GP4", "GP5"]
    rings: tuple[_Ring, ...] = Field(min_length=1)


class Opinion(_Record):
    """What a reader enters. With nothing in it, it withdraws the verdict before it."""

    score: Score | None = None
    note: str = Field("", max_length=MAX_NOTE)
    regions: tuple[Relabelled, ...] = Field((), max_length=MAX_REGIONS)
    # What the page showed when the score was chosen.
    shown: ModelCall
    # The size and hash of the file that was looked at, if they are known.
    content: str = Field(max_length=100)

    @property
    def is_empty(self) -> bool:
        return not (self.score or self.note or self.regions)

    @property
    def is_contradictory(self) -> bool:
        return self.score == BENIGN and any(region.label != CLASSES[0] for region in self.regions)


class Entered(Opinion):
    # The page makes it up, so that it knows its own verdict even if the answer to a save gets lost.
    id: str = Field(min_length=1, max_length=64)


class Verdict(Entered):
    key: str
    # For people who read the file. A slide is known by its key.
    slide: str
    reader: str
    # An account's name was checked by a password, and any other was typed.
    has_account: bool
    # In seconds since 1970.
    time: float


class OutdatedError(Exception):
    """The reader's verdict has changed since the page showed it."""


class VerdictStore:
    """Sees what other processes add, too. Its methods may be called from many threads."""

    def __init__(self, results: Path) -> None:
        self.folder = results / REVIEW_FOLDER / "verdicts"
        self._lock = threading.RLock()
        # With the inode, since a file that a copying program has replaced must be read from its start.
        self._bytes_read = defaultdict[tuple[Path, int], int](int)
        # By the slide's key, and then by the `name_key` of the reader.
        self._newest = defaultdict[str, dict[str, Verdict]](dict)

    def by_slide(self) -> dict[str, list[Verdict]]:
        """For each key, every reader's newest verdict, even one that is empty."""
        with self._lock:
            self._catch_up()
            return {key: list(newest.values()) for key, newest in self._newest.items()}

    def of_slide(self, key: str) -> list[Verdict]:
        with self._lock:
            self._catch_up()
            return list(self._newest.get(key, {}).values())

    def add(
        self, key: str, slide: str, reader: str, has_account: bool, new: Entered, after: Collection[str]
    ) -> Verdict:
        """Returns once it is on the disk. If the reader has a verdict on the slide, `after` must hold its id."""
        opinion = {name: getattr(new, name) for name in Opinion.model_fields}
        with self._lock:
            self._catch_up()
            last = self._newest.get(key, {}).get(name_key(reader))
            if last and all(getattr(last, name) == value for name, value in opinion.items()):
                return last
            if last and last.id not in after:
                raise OutdatedError
            # Later than the last even if the clock was set back, since the time decides which one stands.
            now = max(time.time(), last.time + 0.001 if last else 0)
            verdict = Verdict(
                id=new.id, key=key, slide=slide, reader=reader, has_account=has_account, time=now, **opinion
            )
            self._append([verdict])
            return verdict

    def take_over(self, other: "VerdictStore") -> None:
        """Copies those of another folder's verdicts that are newer than this one's."""
        with self._lock:
            self._catch_up()
            self._append([one for some in other.by_slide().values() for one in some if self._is_newest(one)])

    def _append(self, verdicts: Iterable[Verdict]) -> None:
        paths = set()
        for verdict in verdicts:
            self.folder.mkdir(parents=True, exist_ok=True)
            reader = name_key(verdict.reader)
            paths.add(path := self.folder / f"{readable_name(reader)}-{digest(reader)[:10]}.jsonl")
            json_lines.append(path, {"format_version": FORMAT_VERSION, **verdict.model_dump()})
        for path in paths:
            with path.open("ab") as file:
                os.fsync(file.fileno())

    def _catch_up(self) -> None:
        # Names that start with a dot are a copying program's.
        for path in sorted(self.folder.glob("[!.]*.jsonl")):
            stat = path.stat()
            if stat.st_size < self._bytes_read[place := (path, stat.st_ino)]:
                self._bytes_read[place] = 0
            if stat.st_size > self._bytes_read[place]:
                with path.open("rb") as file:
                    file.seek(self._bytes_read[place])
                    for line in file:
                        self._enter(line, path)
                        # A line without its end may still be being written, so it is read again.
                        self._bytes_read[place] += len(line) * line.endswith(b"\n")

    def _enter(self, line: bytes, path: Path) -> None:
        try:
            fields = json.loads(line)
            is_later = fields["format_version"] > FORMAT_VERSION
            verdict = None if is_later else Verdict.model_validate(fields)
        except (ValueError, LookupError, TypeError):
            if line.endswith(b"\n") and line.strip():
                _log.warning("%s has a line that is cut off or damaged. A verdict may be missing.", path)
            return
        if not verdict:
            raise UsageError(f"{path} was written by a later release. Upgrade gleason-jax to read it.")
        if self._is_newest(verdict):
            self._newest[verdict.key][name_key(verdict.reader)] = verdict

    def _is_newest(self, verdict: Verdict) -> bool:
        known = self._newest.get(verdict.key, {}).get(name_key(verdict.reader))
        return not known or (verdict.time, verdict.id) > (known.time, known.id)

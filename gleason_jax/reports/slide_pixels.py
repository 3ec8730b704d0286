"""The pictures that a slide's page takes from the slide itself. Those of an earlier report are not made again."""

import functools
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from gleason_jax.common.errors import SlideError
from gleason_jax.common.files import digest, replacing
from gleason_jax.common.locations import Location
from gleason_jax.reports.close_ups import CloseUp, read_close_ups
from gleason_jax.reports.slide_source import graded_slide
from gleason_jax.reports.tile_folders import Coverage, finished_tiles, write_tiles
from gleason_jax.results.report_pages import REPORT_FOLDER, TILES_FOLDER
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.slides.readers import Readers

Result = TypeVar("Result")

DAMAGED_FILE, UNREADABLE_FILE = "damaged_file", "unreadable_file"

# A close-up or a folder of tiles.
_OUR_NAME = re.compile(r"(?P<stem>(?P<key>.+-[0-9a-f]{10}(_\d+)?)-[0-9a-f]{8})-(\d+-\d+\.jpg|[0-9a-f]{8})")


def pixels_stem(row: ListedSlide) -> str:
    """How the names of a slide's pictures start. It changes with the slide's bytes, and not with the model."""
    return f"{row.planned.key}-{digest(row.result.content or row.planned.sources, row.result.mpp)[:8]}"


def remove_other_pixels(report: Path, rows: Sequence[ListedSlide], shown_tiles: Collection[str]) -> None:
    """Deletes the pictures of slides that were dropped or replaced, and tiles that `shown_tiles` have replaced.

    All others stay, since their slides may be gone. A slide that failed may come back as it was.
    """
    with_tiles = {name.rpartition("-")[0] for name in shown_tiles}
    stems, failed = set(map(pixels_stem, rows)), {row.planned.key for row in rows if row.result.status == "failed"}
    for path in (*report.glob(f"{TILES_FOLDER}/*/"), *report.glob("slides/*.jpg")):
        if not (name := _OUR_NAME.fullmatch(path.name)) or name["key"] in failed or path.name in shown_tiles:
            continue
        if path.is_dir() and (name["stem"] not in stems or name["stem"] in with_tiles):
            shutil.rmtree(path)
        elif name["stem"] not in stems:
            path.unlink()


class SlidePixels:
    """One slide's. Afterwards `problem` says why any are missing, and `flags` what was wrong with the file."""

    def __init__(self, store: ResultStore, readers: Readers, row: ListedSlide) -> None:
        self._store, self._readers, self._row = store, readers, row
        self._report = store.folder / REPORT_FOLDER
        self.problem = self.tiles_folder = ""
        self.flags: dict[str, str] = {}

    def tiles(self, coverage: Coverage | None) -> dict[str, Any] | None:
        """What the page's script needs to know of them."""
        name = f"{pixels_stem(self._row)}-{digest(coverage and coverage.identity)[:8]}"
        folder = self._report / TILES_FOLDER / name
        found = finished_tiles(folder)
        # What looked like damage may have been a fault of the storage.
        if not found or found.damage:
            found = self._read(write_tiles, coverage, folder.absolute()) or found
        if not found:
            return None
        self._note_damage(found.damage)
        self.tiles_folder = name
        return {**asdict(found.grid), "names": found.names, "folder": f"../{TILES_FOLDER}/{name}"}

    def close_ups(self, wanted: Sequence[CloseUp]) -> set[str]:
        """The names of the files that there are."""
        folder = self._report / "slides"
        missing = [one for one in wanted if not (folder / one.file).exists()]
        if missing and (read := self._read(read_close_ups, [one.cell for one in missing])):
            pictures, damage = read
            self._note_damage(damage)
            for close_up, picture in zip(missing, pictures, strict=True):
                if picture:
                    with replacing(folder / close_up.file) as scratch:
                        scratch.write_bytes(picture)
        return {one.file for one in wanted if (folder / one.file).exists()}

    @functools.cached_property
    def _slide(self) -> Location | None:
        try:
            return graded_slide(self._store, self._row)
        except SlideError as error:
            self.problem = str(error)
            return None

    def _read(self, function: Callable[..., Result], *arguments: object) -> Result | None:
        if not self._row.result.mpp:
            self.problem = "The slide was not opened when it was graded, or its pixel size is not on record."
        elif self._slide and UNREADABLE_FILE not in self.flags:
            try:
                return self._readers.call(function, self._slide, self._row.result.mpp, *arguments)
            except SlideError as error:
                self.problem = str(error)
                self.flags[UNREADABLE_FILE] = f"The slide could not be read for this report. {error}"
        return None

    def _note_damage(self, damage: str) -> None:
        if damage:
            self.problem = damage
            self.flags[DAMAGED_FILE] = f"{damage} Grading did not meet this damage. Copy or scan the slide again."

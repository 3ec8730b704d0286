"""The folder of `embed`: an HDF5 file for each slide, a table of them, and the journals of a results folder."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import locate
from gleason_jax.grading.result import SlideResult
from gleason_jax.results import feature_file
from gleason_jax.results.plans import PlannedSlide
from gleason_jax.results.slide_files import FinishedSlide
from gleason_jax.results.store import NOT_GRADED_YET, Entry, ListedSlide, ResultStore, check_absent
from gleason_jax.results.tables import slide_row
from gleason_jax.tables import write_table

TABLE, RECORDS, ENDING = "features.csv", "feature-records", ".h5"
_COLUMNS = ("slide", "status", "message", "file", "tissue_mm2", "model", "case")


@dataclass(frozen=True)
class EmbeddedSlide:
    """`file` is set only if `status` is "embedded"."""

    slide: str
    status: Literal["embedded", "no_tissue", "other_stain", "failed"]
    message: str
    file: Path | None


class FeatureStore(ResultStore):
    """Its `folder` holds the journals, and lies in `out`.

    A file has its slide's name, which is where other programs look for it. So a new one replaces the old one.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.out, self.table = folder.parent, folder.parent / TABLE
        self._keys_by_name: dict[str, set[str]] = {}

    @classmethod
    def create(cls, folder: Path) -> Self:
        """Opens the folder that a user named, and makes it if need be."""
        check_absent(folder, [TABLE], unless=RECORDS)
        return super().create(folder / RECORDS)

    def whole_entries(self, planned: PlannedSlide) -> Iterator[Entry]:
        for entry in super().whole_entries(planned):
            name = entry.result.features
            # A run may have been killed after it replaced the file, and before it said so in the journal.
            is_whole = not name or feature_file.read_label(self.file(name)) == (planned.key, entry.source)
            if is_whole and name in ("", *_names(planned)):
                yield entry

    def add(self, planned: PlannedSlide, source: str, finished: FinishedSlide) -> SlideResult:
        if scratch := finished.features:
            name = self._name(planned)
            feature_file.label(scratch, name.removesuffix(ENDING), planned.key, source)
            scratch.replace(self.file(name))
            finished = FinishedSlide(replace(finished.result, features=name))
        return super().add(planned, source, finished)

    def file(self, path: str) -> Path:
        if Path(path).name != path or not path.endswith(ENDING):
            raise UsageError(f"The journal in {self.folder} names {path}, which is none of its files.")
        return self.out / path

    def embedded(self, result: SlideResult) -> EmbeddedSlide:
        """The result in `embed`'s words."""
        message = result.message.replace(NOT_GRADED_YET, "Not embedded yet:")
        if result.status == "graded":
            return EmbeddedSlide(result.slide, "embedded", message, self.file(result.features))
        return EmbeddedSlide(result.slide, result.status, message, None)

    def remarks(self, networks: str, context: str) -> Iterator[str]:
        """What a user who takes the folder's files by their names could get wrong."""
        rows = [(row, entry.result) for row in self.rows() if (entry := self.last_read(row.planned.key))]
        kept = [(row, result) for row, result in rows if result.features and self.file(result.features).exists()]
        renamed = [result for row, result in kept if result.features != _names(row.planned)[0]]
        outdated = [
            result
            for row, result in kept
            if (result.networks, result.context) != (networks, context) or row.result.status == "failed"
        ]
        for found, text in (
            (renamed, "Files whose slide's name was taken, so that a hash was added to it"),
            (outdated, "Files from another model, or from an earlier run of a slide that is not embedded now"),
        ):
            if found:
                yield f"{text}: {len(found)}, such as {found[0].features}. See {self.table.name}."

    def _name(self, planned: PlannedSlide) -> str:
        """The slide's own name, unless that could be taken for another's or would cost a file that is not its own."""
        plain, unique = _names(planned)
        if (read := self.last_read(planned.key)) and read.result.features in (plain, unique):
            return read.result.features
        if self._keys_by_name[plain.casefold()] != {planned.key} or Path(plain).name != plain:
            return unique
        key, _ = feature_file.read_label(self.file(plain)) or ("", "")
        return plain if key == planned.key or not os.path.lexists(self.file(plain)) else unique

    def _files(self, result: SlideResult) -> list[str]:
        return [result.features] if result.features else []

    def _read(self) -> dict[Path, int]:
        lengths = super()._read()
        # The results before a slide's last sound one have lost their file to it.
        for entries in self._entries.values():
            del entries[: max((n for n, one in enumerate(entries) if one.result.status != "failed"), default=0)]
        return lengths

    def _publish(self, rows: Sequence[ListedSlide]) -> None:
        self._keys_by_name = defaultdict(set)
        for row in rows:
            self._keys_by_name[_names(row.planned)[0].casefold()].add(row.planned.key)
        write_table(self.table, _COLUMNS, (self._table_row(row.result) for row in rows))

    def _table_row(self, result: SlideResult) -> dict[str, object]:
        embedded = self.embedded(result)
        fields = slide_row(result) | {"status": embedded.status, "message": embedded.message, "file": result.features}
        return {column: fields.get(column) for column in _COLUMNS}


def _names(planned: PlannedSlide) -> tuple[str, str]:
    return locate(planned.slide).stem + ENDING, planned.key + ENDING

"""Each image's cells, read once at the model's pixel size and kept on disk with their labels."""

import errno
import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gleason_jax.common.errors import RunError, SlideError, UsageError
from gleason_jax.common.files import replacing
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.slides.changes import Stamp, unchanged
from gleason_jax.slides.labels import Label
from gleason_jax.slides.readers import DEFAULT_TIMEOUT, Readers
from gleason_jax.slides.stain import Density
from gleason_jax.training.data.cell_tables import NOT_STORED, CellTable, write_table
from gleason_jax.training.data.ingest import Hashes, Ingest, PixelOutput, hash_files
from gleason_jax.training.data.pixel_files import PixelFile
from gleason_jax.training.data.source import DataOptions, Source

# Part of each file's name, so a new version reads the slides anew.
FORMAT_VERSION = 3
# Part of the keys, by which an unfinished run knows its images. A change would keep it from resuming.
_NAMING_VERSION = 1
_EARLIER_ENDINGS = (".npy", ".npz", ".2.npz")
_MAX_READERS = 16
# So many failures have a common cause, such as a wrong option, and the rest of the images need not be waited for.
_MAX_FAILURES = 20


@dataclass(frozen=True, eq=False, slots=True)
class StoredImage:
    """An image's `n` tissue cells and cells next to them, numbered in row order.

    It is small whatever the image: its arrays are read-only and come from disk when they are asked for.
    """

    source: Source
    fingerprint: str
    # A hash of the image, its labels and how it was read.
    key: str
    table: CellTable
    pixels: PixelFile
    # How many tissue cells have each `Label`.
    label_counts: tuple[int, ...]
    teacher_pixels: PixelFile | None = None

    @property
    def cells(self) -> np.ndarray:
        """`[n, 2]`: each cell's row and column."""
        return self.table["cells"]

    @property
    def is_tissue(self) -> np.ndarray:
        """Booleans `[n]`: false for the cells that only lie next to tissue."""
        return self.table["is_tissue"]

    @property
    def labels(self) -> np.ndarray:
        """`Label` values `[n, 8, 8]`."""
        return self.table["labels"]

    @property
    def cell_labels(self) -> np.ndarray:
        """Each cell's commonest label, if at least half of the cell is labelled."""
        return self.table["cell_labels"]

    @property
    def descriptor(self) -> np.ndarray | None:
        """What `lookalike_pairs` compares. A patch has none, and nor has a slide without tissue."""
        return found if (found := self.table["descriptor"])[0] else None

    @property
    def stain_density(self) -> Density | None:
        """The stain as it was scanned. A patch has none, and nor has a slide without tissue."""
        return tuple(found.tolist()) if (found := self.table["stain_density"]).any() else None

    @property
    def cell_px(self) -> int:
        return self.pixels.cell_px

    @property
    def for_teacher(self) -> "StoredImage":
        """This image with its pixels at the teacher's size, if that was stored, or else unchanged."""
        return self if self.teacher_pixels is None else replace(self, pixels=self.teacher_pixels)

    def relabelled(self, labels: np.ndarray, folder: Path) -> "StoredImage":
        """Gives this image with other labels, `[n, 8, 8]` or one a tissue cell, and keeps those in `folder`."""
        if labels.ndim == 1:
            per_cell, labels = labels, np.full_like(self.labels, Label.UNLABELLED)
            labels[self.is_tissue] = per_cell[:, None, None]
        # Named by its content, so that no file which is in use ever changes.
        path = folder.absolute() / f"{self.key}.{hashlib.sha256(labels.tobytes()).hexdigest()[:16]}.npy"
        with replacing(path) as scratch:
            table = write_table(scratch, self.cells, self.is_tissue, labels, self.descriptor, self.stain_density)
        table = replace(table, path=str(path))
        return replace(self, table=table, label_counts=table.label_counts())

    def cells_labelled(self, label: int) -> np.ndarray:
        """`[k, 2]`: the row and column of each tissue cell that has this label."""
        return self.cells[self.is_tissue & (self.cell_labels == label)]

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """The number of the cell at each (row, column) of `[..., 2]`, or -1 where none is stored."""
        grid = self.table["numbers"]
        is_inside = ((cells >= 0) & (cells < grid.shape)).all(-1)
        found = np.full(is_inside.shape, NOT_STORED)
        found[is_inside] = grid[tuple(cells[is_inside].T)]
        return found

    def crop(
        self, blocks: np.ndarray | PixelFile, top: float, left: float, height: float, width: float, fill: int
    ) -> np.ndarray:
        """A rectangle, measured in cells, of `blocks`: this image's `pixels`, its `labels`, or the like."""
        size = blocks.shape[1]
        top, left, height, width = (round(value * size) for value in (top, left, height, width))
        (row, y), (column, x) = divmod(top, size), divmod(left, size)
        rows, columns = -(-(y + height) // size), -(-(x + width) // size)
        numbers = self.table["numbers"][max(row, 0) : max(row + rows, 0), max(column, 0) : max(column + columns, 0)]
        down, across = np.nonzero(numbers != NOT_STORED)
        found = blocks[numbers[down, across]]
        around = np.full((rows, size, columns, *found.shape[2:]), fill, found.dtype)
        # What lies above the grid, or to its left, has no numbers.
        around[max(-row, 0) :, :, max(-column, 0) :][down, :, across] = found
        return around.reshape(rows * size, columns * size, *found.shape[3:])[y : y + height, x : x + width].copy()


@dataclass(frozen=True)
class CellStore:
    """A folder of stored images.

    At `mpp` the pixels are exactly those that grading reads, since thresholds are fitted on them. Nothing is graded
    at `teacher_mpp`, so those are JPEG. `timeout` is in seconds without a tile decoded.
    """

    folder: Path
    mpp: float
    stain_target: Density | None
    options: DataOptions
    teacher_mpp: float | None = None
    timeout: float = DEFAULT_TIMEOUT

    def load(self, source: Source) -> StoredImage:
        """Stores one image, or finds it stored."""
        (image,) = self.load_all([source])
        return image

    def load_all(self, sources: Sequence[Source]) -> Iterator[StoredImage]:
        """Yields the images in order, and has reader processes store those that are not stored yet.

        One that cannot be read does not keep the others from being stored. A `UsageError` at the end names it.
        """
        failures = []
        with closing(Readers(self.timeout)) as readers:
            attempt = functools.partial(self._image_or_failure, readers)
            for outcome in map_ahead(attempt, sources, min(usable_cores(), _MAX_READERS)):
                if isinstance(outcome, StoredImage):
                    yield outcome
                    continue
                failures.append(outcome)
                if len(failures) == _MAX_FAILURES:
                    failures.append(f"Reading stopped after these {_MAX_FAILURES} failures.")
                    break
        if failures:
            advice = "Mend or leave out each, and give the same command again. The images stored so far are kept."
            raise UsageError("\n".join([*failures, *[advice] * (len(sources) > 1)]))

    def _image_or_failure(self, readers: Readers, source: Source) -> StoredImage | str:
        # A reader may have another working folder.
        image, annotation, mask = (path and path.absolute() for path in (source.image, source.annotation, source.mask))
        absolute = replace(source, image=image, annotation=annotation, mask=mask)  # type: ignore[arg-type]
        try:
            with unchanged(source.image) as stamp:
                hashes = readers.call(hash_files, absolute)
            key = self._key(source, hashes)
            if found := self._find(source, hashes.image, key):
                return found
            self._ingest(readers, absolute, key, stamp)
        except SlideError as error:
            # A reader's errors arrive as text, and these are no fault of the slide.
            if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
                raise RunError(
                    f"There is no room left for cells in {self.folder}. Make room and give the same command again, "
                    "or move that folder to a larger disk and name it with --cache."
                ) from error
            return f"{source.image}: {error}"
        return self._find(source, hashes.image, key) or f"{source.image}: Its cells vanished from {self.folder}."

    def _key(self, source: Source, hashes: Hashes) -> str:
        labelling = source.label, source.squares, hashes.outlines, hashes.mask, source.mask_scheme, source.only_pattern
        names = sorted(self.options.labels.items())
        reading = hashes.image, source.mpp, self.mpp, self.stain_target, self.options.mpp, names
        facts = _NAMING_VERSION, labelling, source.grade_group == 0, reading, *["partial"] * source.is_partial
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]

    def _paths(self, key: str) -> tuple[Path, list[PixelOutput]]:
        """Where an image's table lies, and its pixels at each size."""
        stem = f"{self.folder.absolute() / key}.{FORMAT_VERSION}"
        outputs = [PixelOutput(Path(f"{stem}.cells"), self.mpp, is_lossless=True)]
        if self.teacher_mpp and self.teacher_mpp != self.mpp:
            outputs.append(PixelOutput(Path(f"{stem}.{self.teacher_mpp:g}um.cells"), self.teacher_mpp, False))
        return Path(f"{stem}.npy"), outputs

    def _find(self, source: Source, fingerprint: str, key: str) -> StoredImage | None:
        table_path, outputs = self._paths(key)
        if (table := CellTable.find(table_path)) is None:
            return None
        files = [output.file(table.cells) for output in outputs]
        if not all(file.is_whole() for file in files):
            return None
        return StoredImage(source, fingerprint, key, table, files[0], table.label_counts(), *files[1:])

    def _ingest(self, readers: Readers, source: Source, key: str, stamp: Stamp) -> None:
        table_path, outputs = self._paths(key)
        # The files are put in place from here, so that a reader which dies leaves none behind.
        with ExitStack() as stack:
            table = stack.enter_context(replacing(table_path))
            scratch = [replace(output, path=stack.enter_context(replacing(output.path))) for output in outputs]
            with unchanged(source.image, stamp):
                readers.call(Ingest(source, self.options, self.stain_target, table, scratch))
        for ending in _EARLIER_ENDINGS:
            (self.folder / f"{key}{ending}").unlink(missing_ok=True)

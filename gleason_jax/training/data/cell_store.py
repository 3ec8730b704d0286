"""Each image's cells, read once at the model's pixel size and kept on disk with their labels."""

import functools
import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.files import fingerprint, replacing
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.slides import stain
from gleason_jax.slides.annotations import Region
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.label_maps import LABELS_A_CELL, map_annotations, map_mask, map_regions
from gleason_jax.slides.labels import Label, resolve_labels
from gleason_jax.slides.patches import read_patch
from gleason_jax.slides.reading import check_resolution
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tissue import Tissue, find_tissue
from gleason_jax.training.data.lookalikes import describe_tissue
from gleason_jax.training.data.source import DataOptions, Source

# Part of the name of each image's facts, so a new version reads the slides anew.
FORMAT_VERSION = 2
# Part of the files' names, by which an unfinished run knows its images. A change would keep it from resuming.
_NAMING_VERSION = 1
MAX_PATCH_UM = 2500

_CELLS_AT_ONCE = 2048
# Smaller patches are mirrored out to this, or a frame of glass would give their data set away.
_MIN_PATCH_CELLS = 2


@dataclass(frozen=True, eq=False)
class StoredImage:
    """Tissue cells and the cells next to them, in row order."""

    source: Source
    fingerprint: str
    pixels_path: Path
    # (row, column) `[n, 2]`, booleans `[n]` and `Label` values `[n, 8, 8]`.
    cells: np.ndarray
    is_tissue: np.ndarray
    labels: np.ndarray
    descriptor: np.ndarray
    fallback_mpp: float | None = None

    @property
    def pixels(self) -> np.ndarray:
        return _mapped(self.pixels_path)

    @functools.cached_property
    def cell_labels(self) -> np.ndarray:
        """Each cell's commonest label, if at least half of the cell is labelled."""
        counts = np.stack([(self.labels == label).sum((1, 2)) for label in Label], axis=1)
        return np.where(2 * counts[:, -1] > LABELS_A_CELL**2, Label.UNLABELLED, counts[:, :-1].argmax(1))

    @functools.cached_property
    def index(self) -> dict[tuple[int, int], int]:
        return {(row, column): number for number, (row, column) in enumerate(self.cells.tolist())}

    def crop(self, blocks: np.ndarray, top: float, left: float, height: float, width: float, fill: int) -> np.ndarray:
        """A rectangle, measured in cells, of `blocks`: this image's `pixels`, its `labels`, or the like."""
        size = blocks.shape[1]
        top, left, height, width = (round(value * size) for value in (top, left, height, width))
        result = np.full((height, width, *blocks.shape[3:]), fill, blocks.dtype)
        rows, columns = range(top // size, -(-(top + height) // size)), range(left // size, -(-(left + width) // size))
        for row, column in itertools.product(rows, columns):
            if (number := self.index.get((row, column))) is not None:
                y, x = row * size - top, column * size - left
                part = blocks[number, max(-y, 0) : height - y, max(-x, 0) : width - x]
                result[max(y, 0) : y + size, max(x, 0) : x + size] = part
        return result


@functools.lru_cache(maxsize=512)
def _mapped(path: Path) -> np.ndarray:
    # Bounded, because each map holds a file open.
    return np.asarray(np.load(path, mmap_mode="r"))


@dataclass(frozen=True)
class CellStore:
    folder: Path
    mpp: float
    stain_target: stain.Density | None
    options: DataOptions

    def load_all(self, sources: Sequence[Source]) -> Iterator[StoredImage]:
        return map_ahead(self.load, sources, min(usable_cores(), 8))

    def load(self, source: Source) -> StoredImage:
        image = fingerprint(source.image)
        outlines = source.annotation and hashlib.sha256(source.annotation.read_bytes()).hexdigest()
        mask = source.mask and hashlib.sha256(source.mask.read_bytes()).hexdigest()
        labelling = source.label, source.squares, outlines, mask, source.mask_scheme, source.only_pattern
        reading = image, source.mpp, self.mpp, self.stain_target, self.options.mpp, sorted(self.options.labels.items())
        key = hashlib.sha256(repr((_NAMING_VERSION, labelling, source.grade_group == 0, reading)).encode()).hexdigest()
        pixels_path = self.folder / f"{key[:24]}.npy"
        facts_path = pixels_path.with_suffix(f".{FORMAT_VERSION}.npz")
        if not facts_path.exists():
            # The first version's facts would not fit the new pixels.
            pixels_path.with_suffix(".npz").unlink(missing_ok=True)
            try:
                with open_slide(source.image, self.options.mpp, source.mpp) as slide, replacing(pixels_path) as scratch:
                    check_resolution(slide, self.mpp)
                    facts = (self._store_patch if source.is_patch else self._store_slide)(source, slide, scratch)
            except SlideError as error:
                raise UsageError(f"{source.image}: {error}") from error
            with replacing(facts_path) as scratch:
                np.savez(scratch, allow_pickle=False, **facts)
        with np.load(facts_path) as stored:
            return StoredImage(source, image, pixels_path, **stored, fallback_mpp=self.options.mpp)

    def _store_slide(self, source: Source, slide: Slide, path: Path) -> dict[str, np.ndarray]:
        tissue, cell_px = find_tissue(slide), round(CELL_UM / self.mpp)
        if tissue.is_other_stain and not source.stain:
            raise SlideError("Its colors are not those of H&E. If it is H&E, say so in the table's stain column.")
        cells = tissue.thumbnail_cells
        pixels = np.lib.format.open_memmap(path, "w+", np.uint8, (len(cells), cell_px, cell_px, 3))
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            some = slice(start, start + _CELLS_AT_ONCE)
            pixels[some] = read_cells(slide, cells[some], self.mpp, tissue.stain_table(self.stain_target))
        pixels.flush()
        is_tissue = tissue.mask[tuple(cells.T)]
        labels = _as_blocks(self._label_map(source, slide, tissue), LABELS_A_CELL)[tuple(cells.T)]
        labels[~is_tissue] = Label.UNLABELLED
        if source.only_pattern:
            labels[labels == Label.TUMOR] = Label.GP3 + source.only_pattern - 3
        return {"cells": cells, "is_tissue": is_tissue, "labels": labels, "descriptor": describe_tissue(tissue)}

    def _label_map(self, source: Source, slide: Slide, tissue: Tissue) -> np.ndarray:
        names, grid = self.options.labels, tissue.mask.shape
        if source.squares:
            corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
            regions = [Region(label, corners * side + (x, y)) for x, y, side, label in source.squares]
            return map_regions(regions, names, slide, grid, source.image)
        if source.annotation:
            return map_annotations(source.annotation, names, slide, tissue.mask)
        if source.mask:
            return map_mask(source.mask, source.mask_scheme, names, slide, tissue.mask)
        whole = Label.NON_TUMOR if source.grade_group == 0 else Label.UNLABELLED
        return np.full(np.multiply(grid, LABELS_A_CELL), whole, np.uint8)

    def _store_patch(self, source: Source, slide: Slide, path: Path) -> dict[str, np.ndarray]:
        if max(slide.size_um) > MAX_PATCH_UM:
            raise SlideError(f"It has one label but is over {MAX_PATCH_UM} µm wide. A slide needs outlines or a grade.")
        # Resampling blends the outermost pixels with the glass beyond them.
        patch = read_patch(slide, self.mpp, self.stain_target)[1:-1, 1:-1]
        cell_px = round(CELL_UM / self.mpp)
        missing = [max(_MIN_PATCH_CELLS, math.ceil(side / cell_px)) * cell_px - side for side in patch.shape[:2]]
        mirrored = np.pad(patch, [(more // 2, more - more // 2) for more in missing] + [(0, 0)], "symmetric")
        blocks = _as_blocks(mirrored, cell_px)
        np.save(path, blocks.reshape(-1, cell_px, cell_px, 3))
        cells = np.argwhere(np.ones(blocks.shape[:2]))
        (label,) = resolve_labels([source.label or ""], self.options.labels, source.image).values()
        labels = np.full((len(cells), LABELS_A_CELL, LABELS_A_CELL), label, np.uint8)
        return {"cells": cells, "is_tissue": np.ones(len(cells), bool), "labels": labels, "descriptor": np.empty(0)}


def _as_blocks(image: np.ndarray, size: int) -> np.ndarray:
    """`[rows × size, columns × size, ...]` as `[rows, columns, size, size, ...]`."""
    return image.reshape(-1, size, image.shape[1] // size, size, *image.shape[2:]).swapaxes(1, 2)

"""What a reader process does with a training image: it takes all that training needs, in one pass.

Nothing here imports JAX.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gleason_jax.common.errors import SlideError
from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import Location
from gleason_jax.common.remote.file import on_disk
from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.slides.annotations import Region
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.label_maps import LABELS_A_CELL, map_annotations, map_mask, map_regions
from gleason_jax.slides.labels import Label, resolve_labels
from gleason_jax.slides.patches import read_patch
from gleason_jax.slides.reading import check_resolution
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.stain import Density
from gleason_jax.slides.tissue import find_tissue
from gleason_jax.training.data.cell_tables import write_table
from gleason_jax.training.data.lookalikes import describe_tissue
from gleason_jax.training.data.pixel_files import PixelFile
from gleason_jax.training.data.source import DataOptions, Source

MAX_PATCH_UM = 2500

_PIXELS_AT_ONCE = 1 << 23
# Smaller patches are mirrored out to this, or a frame of glass would give their data set away.
_MIN_PATCH_CELLS = 2


class Hashes(NamedTuple):
    image: str
    outlines: str | None
    mask: str | None


def hash_files(source: Source, _on_tile: Callable[[], None]) -> Hashes:
    """The image's fingerprint, and hashes of its label files in full, since a small edit to those matters."""

    def whole(path: Location) -> str:
        with on_disk(path) as copy, copy.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return Hashes(
        fingerprint(source.image), *(whole(path) if path else None for path in (source.annotation, source.mask))
    )


@dataclass(frozen=True)
class PixelOutput:
    """Where to write an image's cells at one pixel size."""

    path: Path
    mpp: float
    is_lossless: bool

    @property
    def cell_px(self) -> int:
        return round(CELL_UM / self.mpp)

    def file(self, cells: int) -> PixelFile:
        return PixelFile(str(self.path), cells, self.cell_px, self.is_lossless)


@dataclass(frozen=True)
class Ingest:
    """One image to store. The first of `outputs` is the model's own, which the image must be fine enough for."""

    source: Source
    options: DataOptions
    stain_target: Density | None
    table: Path
    outputs: Sequence[PixelOutput]

    def __call__(self, on_tile: Callable[[], None]) -> None:
        with open_slide(self.source.image, self.options.mpp, self.source.mpp, on_tile) as slide:
            check_resolution(slide, self.outputs[0].mpp)
            if self.source.is_patch:
                self._store_patch(slide)
            else:
                self._store_slide(slide, on_tile)

    def _store_slide(self, slide: Slide, on_tile: Callable[[], None]) -> None:
        tissue = find_tissue(slide)
        if tissue.is_other_stain and not self.source.stain:
            raise SlideError("Its colors are not those of H&E. If it is H&E, say so in the table's stain column.")
        cells = tissue.thumbnail_cells
        is_tissue = tissue.mask[tuple(cells.T)]
        label_map = _label_map(self.source, self.options.labels, slide, tissue.mask, on_tile)
        labels = _as_blocks(label_map, LABELS_A_CELL)[tuple(cells.T)]
        labels[~is_tissue] = Label.UNLABELLED
        if self.source.is_partial and self.source.grade_group == 0:
            labels[is_tissue[:, None, None] & (labels == Label.UNLABELLED)] = Label.NON_TUMOR
        if self.source.only_pattern:
            labels[labels == Label.TUMOR] = Label.GP3 + self.source.only_pattern - 3
        for output in self.outputs:
            output.file(len(cells)).write(_in_batches(slide, cells, output, tissue.stain_table(self.stain_target)))
        density = tissue.stain_density if is_tissue.any() else None
        write_table(self.table, cells, is_tissue, labels, describe_tissue(tissue), density)

    def _store_patch(self, slide: Slide) -> None:
        if max(slide.size_um) > MAX_PATCH_UM:
            raise SlideError(f"It has one label but is over {MAX_PATCH_UM} µm wide. A slide needs outlines or a grade.")
        # Resampling blends the outermost pixels with the glass beyond them.
        patches = [read_patch(slide, output.mpp, self.stain_target)[1:-1, 1:-1] for output in self.outputs]
        grid = [max(_MIN_PATCH_CELLS, math.ceil(side / self.outputs[0].cell_px)) for side in patches[0].shape[:2]]
        cells = np.argwhere(np.ones(grid))
        for output, patch in zip(self.outputs, patches, strict=True):
            blocks = _as_blocks(_centered(patch, np.multiply(grid, output.cell_px)), output.cell_px)
            output.file(len(cells)).write(blocks)
        (label,) = resolve_labels([self.source.label or ""], self.options.labels, self.source.image).values()
        labels = np.full((len(cells), LABELS_A_CELL, LABELS_A_CELL), label, np.uint8)
        write_table(self.table, cells, np.ones(len(cells), bool), labels)


def _in_batches(
    slide: Slide, cells: np.ndarray, output: PixelOutput, stain_table: np.ndarray | None
) -> Iterator[np.ndarray]:
    step = max(1, _PIXELS_AT_ONCE // output.cell_px**2)
    for start in range(0, len(cells), step):
        yield read_cells(slide, cells[start : start + step], output.mpp, stain_table)


def _label_map(
    source: Source, names: Mapping[str, str], slide: Slide, is_tissue: np.ndarray, on_tile: Callable[[], None]
) -> np.ndarray:
    if source.squares:
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        regions = [Region(label, corners * side + (x, y)) for x, y, side, label in source.squares]
        return map_regions(regions, names, slide, is_tissue.shape, source.image)
    if source.annotation:
        return map_annotations(source.annotation, names, slide, is_tissue)
    if source.mask:
        return map_mask(source.mask, source.mask_scheme, names, slide, is_tissue, on_tile)
    whole = Label.NON_TUMOR if source.grade_group == 0 else Label.UNLABELLED
    return np.full(np.multiply(is_tissue.shape, LABELS_A_CELL), whole, np.uint8)


def _centered(patch: np.ndarray, size_px: np.ndarray) -> np.ndarray:
    """The patch mirrored out, or cut down, to (height, width) about its middle."""
    missing = (size_px - patch.shape[:2]).tolist()
    padded = np.pad(patch, [(max(more // 2, 0), max(more - more // 2, 0)) for more in missing] + [(0, 0)], "symmetric")
    top, left = (max(-more // 2, 0) for more in missing)
    return padded[top : top + size_px[0], left : left + size_px[1]]


def _as_blocks(image: np.ndarray, size: int) -> np.ndarray:
    """`[rows × size, columns × size, ...]` as `[rows, columns, size, size, ...]`."""
    return image.reshape(-1, size, image.shape[1] // size, size, *image.shape[2:]).swapaxes(1, 2)

"""Files of cells' pixels. Each cell is compressed by itself, so reading one costs the same in any slide."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import DTypeLike

from gleason_jax.common.errors import RunError

# A file starts with one offset for each cell and one for its own end.
_OFFSET = np.dtype("<u8")
_JPEG_QUALITY = 95


@dataclass(frozen=True, slots=True)
class PixelFile:
    """Reads like a uint8 array `[cells, cell_px, cell_px, 3]`, but decodes only the cells that are indexed."""

    path: str
    cells: int
    cell_px: int
    # If not, the cells are JPEG.
    is_lossless: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells, self.cell_px, self.cell_px, 3

    def __len__(self) -> int:
        return self.cells

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, which: int | slice | np.ndarray) -> np.ndarray:
        numbers = np.arange(self.cells)[which]
        pixels = np.empty((numbers.size, *self.shape[1:]), np.uint8)
        try:
            with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123 A `Path` costs as much as a cell.
                for cell, number in zip(pixels, numbers.ravel().tolist(), strict=True):
                    file.seek(number * _OFFSET.itemsize)
                    start, end = np.frombuffer(file.read(2 * _OFFSET.itemsize), _OFFSET).tolist()
                    file.seek(start)
                    self._decode(file.read(end - start), cell)
        except (OSError, ValueError, imagecodecs.ZstdError) as error:
            raise RunError(f"{self.path} is missing or damaged. Delete it and give the same command again.") from error
        if self.is_lossless and pixels.size:
            _undo_differences(pixels)
        return pixels.reshape(*numbers.shape, *self.shape[1:])

    def write(self, batches: Iterable[np.ndarray]) -> None:
        """Writes all cells, given in order as uint8 batches `[n, cell_px, cell_px, 3]`."""
        offsets = [(self.cells + 1) * _OFFSET.itemsize]
        with Path(self.path).open("wb") as file:
            file.seek(offsets[0])
            for batch in batches:
                for cell in batch:
                    offsets.append(offsets[-1] + file.write(self._encode(cell)))
            file.seek(0)
            file.write(np.array(offsets, _OFFSET).tobytes())

    def is_whole(self) -> bool:
        """Whether the file exists and is as long as it says. A full disk or a broken copy leaves it shorter."""
        if not os.path.exists(self.path):
            return False
        end = np.fromfile(self.path, _OFFSET, self.cells + 1)[self.cells :]
        return end.tolist() == [Path(self.path).stat().st_size]

    def _encode(self, cell: np.ndarray) -> bytes:
        if self.is_lossless:
            return bytes(imagecodecs.zstd_encode(_differences(cell), 1))
        return simplejpeg.encode_jpeg(np.ascontiguousarray(cell), _JPEG_QUALITY, colorsubsampling="444")

    def _decode(self, data: bytes, cell: np.ndarray) -> None:
        if not self.is_lossless:
            cell[...] = simplejpeg.decode_jpeg(data)
        elif len(imagecodecs.zstd_decode(data, out=cell.ravel().data)) != cell.size:
            raise ValueError("A cell is too short.")


def _differences(cell: np.ndarray) -> np.ndarray:
    """Red and blue less green, and each row less the one above, modulo 256. Such small numbers compress better."""
    found = cell.copy()
    found[..., 0] -= cell[..., 1]
    found[..., 2] -= cell[..., 1]
    return imagecodecs.delta_encode(found, axis=0)


def _undo_differences(cells: np.ndarray) -> None:
    imagecodecs.delta_decode(cells, axis=1, out=cells)
    cells[..., 0] += cells[..., 1]
    cells[..., 2] += cells[..., 1]

"""All that is stored of an image besides its pixels: one NumPy record, fetched from disk when it is needed."""

import functools
import mmap
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gleason_jax.common.errors import RunError
from gleason_jax.slides.label_maps import LABELS_A_CELL
from gleason_jax.slides.labels import Label
from gleason_jax.slides.stain import Density
from gleason_jax.training.data.lookalikes import DESCRIPTOR_SIZE

NOT_STORED = -1
# Only larger tables are mapped, since a map holds its file open for as long as any of its arrays is in use.
_READ_WHOLE_BYTES = 1 << 19


@dataclass(frozen=True, slots=True)
class CellTable:
    """Gives the record's arrays by name. `rows` and `columns` are those of the grid that holds the cells."""

    path: str
    cells: int
    rows: int
    columns: int

    @classmethod
    def find(cls, path: Path) -> "CellTable | None":
        """The table in `path`, or `None` if the file is missing or cut short."""
        try:
            layout = np.load(path, mmap_mode="r").dtype
        except (FileNotFoundError, EOFError, ValueError):
            return None
        return cls(str(path), *layout["is_tissue"].shape, *layout["numbers"].shape)

    def __getitem__(self, name: str) -> np.ndarray:
        return _record(self)[name]

    def label_counts(self) -> tuple[int, ...]:
        """How many tissue cells have each `Label`."""
        return tuple(np.bincount(self["cell_labels"][self["is_tissue"]], minlength=len(Label)).tolist())


def write_table(
    path: Path,
    cells: np.ndarray,
    is_tissue: np.ndarray,
    labels: np.ndarray,
    descriptor: np.ndarray | None = None,
    stain_density: Density | None = None,
) -> CellTable:
    """Writes an image's table. A descriptor or density that the image lacks is stored as zeros."""
    sizes = len(cells), *(cells.max(0, initial=-1) + 1).tolist()
    record = np.zeros((), _layout(*sizes))
    record["cells"], record["is_tissue"], record["labels"] = cells, is_tissue, labels
    record["numbers"] = NOT_STORED
    record["numbers"][tuple(cells.T)] = np.arange(len(cells))
    counts = np.stack([(labels == label).sum((1, 2)) for label in Label], axis=1)
    record["cell_labels"] = np.where(2 * counts[:, -1] > LABELS_A_CELL**2, Label.UNLABELLED, counts[:, :-1].argmax(1))
    record["descriptor"] = 0 if descriptor is None else descriptor
    record["stain_density"] = stain_density or 0
    np.save(path, record)
    return CellTable(str(path), *sizes)


def _layout(cells: int, rows: int, columns: int) -> np.dtype:
    # Wider numbers come first, so that every array is aligned.
    return np.dtype(
        [
            ("cells", "<i8", (cells, 2)),
            ("cell_labels", "<i8", (cells,)),
            ("stain_density", "<f8", (3,)),
            ("descriptor", "<f4", (DESCRIPTOR_SIZE,)),
            ("numbers", "<i4", (rows, columns)),
            ("is_tissue", "?", (cells,)),
            ("labels", "u1", (cells, LABELS_A_CELL, LABELS_A_CELL)),
        ]
    )


@functools.lru_cache(maxsize=128)
def _record(table: CellTable) -> np.ndarray:
    # Among thousands of slides nearly every draw comes here, and `np.load` would parse the header each time.
    layout = _layout(table.cells, table.rows, table.columns)
    try:
        with open(table.path, "rb", buffering=0) as file:  # noqa: PTH123
            is_small = layout.itemsize <= _READ_WHOLE_BYTES
            memory = file.read() if is_small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError as error:
        raise RunError(f"{table.path} was deleted during the run. Give the same command again.") from error
    return np.frombuffer(memory, layout, offset=len(memory) - layout.itemsize).reshape(())

"""A slide's cell probabilities on their grid."""

import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gleason_jax.common.vocabulary import CLASSES

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Heatmap:
    # float32 `[rows, columns, 4]`, NaN where no cell was graded.
    probabilities: np.ndarray
    # (x, y) in level-0 pixels: the size of a cell, and the corner of the first.
    pitch_px: tuple[float, float]
    origin_px: tuple[float, float] = (0.0, 0.0)
    # `[rows, columns]`: how much of each cell counts as tissue. Without it, all of each graded cell does.
    tissue_share: np.ndarray | None = None

    @property
    def mask(self) -> np.ndarray:
        return ~np.isnan(self.probabilities[..., 0])

    @property
    def cell_probabilities(self) -> np.ndarray:
        return self.probabilities[self.mask]

    @property
    def cell_positions(self) -> np.ndarray:
        """`[cells, 2]`: the row and column of each of `cell_probabilities`."""
        return np.argwhere(self.mask)

    @property
    def cell_tissue_shares(self) -> np.ndarray:
        return (self.mask if self.tissue_share is None else self.tissue_share)[self.mask]

    def as_npz(self) -> bytes:
        arrays, file = {name: value for name, value in vars(self).items() if value is not None}, io.BytesIO()
        np.savez_compressed(file, format_version=FORMAT_VERSION, classes=CLASSES, **arrays)
        return file.getvalue()

    @classmethod
    def load(cls, path: Path) -> Self:
        """A file that is there but damaged raises `ValueError`."""
        return cls.from_npz(path.read_bytes(), path.name)

    @classmethod
    def from_npz(cls, content: bytes, name: str = "The heatmap") -> Self:
        try:
            with np.load(io.BytesIO(content)) as stored:
                if stored["format_version"] != FORMAT_VERSION:
                    raise ValueError(
                        f"its format is version {stored['format_version']}; upgrade gleason-jax to read it"
                    )
                pitch_px, origin_px = (tuple(stored[key].tolist()) for key in ("pitch_px", "origin_px"))
                return cls(stored["probabilities"], pitch_px, origin_px, stored.get("tissue_share"))
        except (KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{name} is damaged") from error

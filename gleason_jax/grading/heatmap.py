"""A slide's cell probabilities on their grid."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gleason_jax.files import replacing
from gleason_jax.vocabulary import CLASSES

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Heatmap:
    # float32 `[rows, columns, 4]`, NaN where no cell was graded.
    probabilities: np.ndarray
    # (x, y) in level-0 pixels: the size of a cell, and the corner of the first.
    pitch_px: tuple[float, float]
    origin_px: tuple[float, float] = (0.0, 0.0)

    @property
    def mask(self) -> np.ndarray:
        return ~np.isnan(self.probabilities[..., 0])

    @property
    def cell_probabilities(self) -> np.ndarray:
        return self.probabilities[self.mask]

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.savez_compressed(
                scratch,
                format_version=FORMAT_VERSION,
                probabilities=self.probabilities,
                classes=CLASSES,
                origin_px=self.origin_px,
                pitch_px=self.pitch_px,
            )

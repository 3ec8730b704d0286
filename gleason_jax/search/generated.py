"""Generated sheets, to try the search without data. They are strips of colored squares, not tissue."""

from dataclasses import dataclass

import numpy as np

from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.slides.label_maps import LABELS_A_CELL
from gleason_jax.training.data.sheets import Sheet

# Cells between one colored square and the next. Half of the wide spacing is three times what the smallest network sees.
SPACINGS = {"wide": 32, "local": 1}

_COLORS = np.array([(120, 190, 210), (215, 110, 200), (190, 170, 90), (110, 110, 110), (235, 235, 235)], np.uint8)
_CLASSES, _STRIP_CELLS = 4, 128


@dataclass(frozen=True)
class GeneratedSheets:
    """Every `spacing`th cell has one of four colors. Each cell's class is that of the nearest colored cell."""

    spacing: int
    seed: int

    def __call__(self, index: int) -> Sheet:
        generator, cells = np.random.default_rng((self.seed, index)), np.arange(_STRIP_CELLS)
        # Each class alike, so that batch norm's statistics give nothing away.
        classes = generator.permutation(cells[: _STRIP_CELLS // self.spacing] % _CLASSES).repeat(self.spacing)[None]
        colors = np.where(cells % self.spacing == self.spacing // 2, classes, _CLASSES)
        # The smallest cells that a network can label, so that a step is quick.
        pixels = _COLORS[colors].repeat(STRIDE, 0).repeat(STRIDE, 1)
        pixels += generator.integers(0, 20, (*pixels.shape[:2], 1), np.uint8)
        labels = classes.astype(np.uint8).repeat(LABELS_A_CELL, 0).repeat(LABELS_A_CELL, 1)
        everywhere = np.ones(classes.shape, bool)
        return Sheet(pixels, labels, everywhere, everywhere, np.zeros((2, 2 * _STRIP_CELLS), np.int32))

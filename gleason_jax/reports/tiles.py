"""A slide as a pyramid of JPEG tiles for the viewer, whether they are written to the disk or served."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import simplejpeg

from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Pair, Slide

TILE_PX = 512
_QUALITY = 80

# Level-0 pixels to one pixel of a tile, in x and y.
Step = tuple[float, float]


@dataclass(frozen=True)
class TileGrid:
    """Tiles start at the slide's corner. Each level is half as fine as the one before, and the last is one tile."""

    size_px: Pair
    steps: tuple[Step, ...]
    tile_px: int = TILE_PX

    @classmethod
    def down_to(cls, size_px: Pair, finest: Step) -> Self:
        halvings = max(0, math.ceil(math.log2(max(np.divide(size_px, finest)) / TILE_PX)))
        return cls(size_px, tuple((finest[0] * 2**level, finest[1] * 2**level) for level in range(halvings + 1)))

    @classmethod
    def down_to_level_0(cls, size_px: Pair) -> Self:
        return cls.down_to(size_px, (1, 1))

    def counts(self, level: int) -> Pair:
        """Its columns and rows."""
        (width, height), (x_step, y_step) = self.size_px, self.steps[level]
        return math.ceil(width / (x_step * TILE_PX)), math.ceil(height / (y_step * TILE_PX))

    def has(self, level: int, column: int, row: int) -> bool:
        if not 0 <= level < len(self.steps):
            return False
        columns, rows = self.counts(level)
        return 0 <= column < columns and 0 <= row < rows


def read_tiles(slide: Slide, step: Step, places: np.ndarray) -> np.ndarray:
    """The tiles at `[n, 2]` columns and rows, in the slide's own colors. Beyond its edge they are white."""
    # With these pixel sizes, one unit of length is one pixel of a tile.
    return read_squares(Slide(slide.levels, (1 / step[0], 1 / step[1])), 1, places * TILE_PX, TILE_PX)


def encode_tile(pixels: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), _QUALITY, colorsubsampling="420", fastdct=True)


def cut_tile(slide: Slide, step: Step, column: int, row: int) -> bytes:
    """One tile as JPEG. It decodes the slide, so it belongs in a reader process."""
    return encode_tile(read_tiles(slide, step, np.array([(column, row)]))[0])

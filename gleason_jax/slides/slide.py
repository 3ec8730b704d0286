"""What every slide format offers: levels made of tiles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gleason_jax.errors import SlideError

Pair = tuple[int, int]

MAX_SIDE_PX = 1_000_000
# A tile, a strip or a plain image has to be decoded whole.
MAX_TILE_PX = 150_000_000


@dataclass(frozen=True)
class Level:
    """One image of the pyramid. Every pair is (x, y).

    `read_tile(column, row, reduction)` gives a tile as uint8 RGB, shrunk by whole factors, or `None`
    if the file holds nothing there. It may be called from many threads.
    """

    size_px: Pair
    tile_px: Pair
    downsample: tuple[float, float]
    read_tile: Callable[[int, int, Pair], np.ndarray | None]


@dataclass(frozen=True)
class Slide:
    """Levels from fine to coarse, and level 0's µm per pixel in x and y."""

    levels: tuple[Level, ...]
    mpp: tuple[float, float]
    # QuPath crops some formats to their scanned area, and counts its pixels from that area's corner.
    qupath_origin_px: Pair = (0, 0)

    @property
    def size_um(self) -> tuple[float, float]:
        width, height = self.levels[0].size_px
        return width * self.mpp[0], height * self.mpp[1]


def check_dimensions(size_px: Pair, tile_px: Pair) -> None:
    if max(size_px) > MAX_SIDE_PX:
        raise SlideError(f"The header claims {size_px[0]:,} × {size_px[1]:,} px; the limit is {MAX_SIDE_PX:,} a side.")
    if tile_px[0] * tile_px[1] > MAX_TILE_PX:
        raise SlideError(
            f"The image is stored in pieces of {tile_px[0]:,} × {tile_px[1]:,} px; the limit is {MAX_TILE_PX:,} "
            "pixels a piece. Convert it to a tiled TIFF."
        )

"""What every slide format offers: levels made of tiles."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gleason_jax.common.errors import SlideError

Pair = tuple[int, int]
Mpp = tuple[float, float]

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
    # How many bytes the file holds for each tile of some (columns, rows), as `[rows, columns]`, if the format tells.
    stored_bytes: Callable[[range, range], np.ndarray] | None = None
    # Where its scene lies on the slide, in level-0 pixels.
    origin_px: Pair = (0, 0)
    # Is told the (column, row) of tiles before they are read, if they come from a server.
    expect: Callable[[Iterable[Pair]], None] | None = None

    def tile_box(self, column: int, row: int) -> np.ndarray:
        """A tile's first and last corner within the level, as `[2, 2]` level-0 pixels of its scene."""
        corners = np.array([(column, row), (column + 1, row + 1)]) * self.tile_px
        return np.minimum(corners, self.size_px) * self.downsample

    def tiles_under(self, box: np.ndarray) -> tuple[range, range]:
        """The columns and rows of the tiles that such a box touches."""
        start, stop = np.minimum(box / self.downsample, self.size_px) / self.tile_px
        return range(int(start[0]), math.ceil(stop[0])), range(int(start[1]), math.ceil(stop[1]))

    def bytes_under(self, box: np.ndarray | None = None) -> np.ndarray:
        """`stored_bytes` of those tiles, or of all. Empty if the format does not tell."""
        box = np.array([(0, 0), self.size_px]) * self.downsample if box is None else box
        return self.stored_bytes(*self.tiles_under(box)) if self.stored_bytes else np.zeros((0, 0), int)


@dataclass(frozen=True)
class Scene:
    """One scanned area of a file: its levels from fine to coarse, and the pixel size that the file states for it."""

    levels: tuple[Level, ...]
    stated_mpp: Mpp | None


@dataclass(frozen=True)
class Slide:
    """Each scene's levels from fine to coarse, and level 0's µm per pixel in x and y."""

    levels: tuple[Level, ...]
    mpp: Mpp
    # QuPath crops some formats to their scanned area, and counts its pixels from that area's corner.
    qupath_origin_px: Pair = (0, 0)

    @property
    def pyramids(self) -> list[list[Level]]:
        return pyramids_of(self.levels)

    @property
    def size_px(self) -> Pair:
        ends = [np.multiply(base.size_px, base.downsample) + base.origin_px for base, *_ in self.pyramids]
        width, height = np.ceil(np.max(ends, axis=0)).astype(int).tolist()
        return width, height

    @property
    def size_um(self) -> tuple[float, float]:
        width, height = self.size_px
        return width * self.mpp[0], height * self.mpp[1]


def pyramids_of(levels: Sequence[Level]) -> list[list[Level]]:
    """The levels of each scene. Most slides have one."""
    return [list(pyramid) for _, pyramid in itertools.groupby(levels, lambda level: level.origin_px)]


def check_dimensions(size_px: Pair, tile_px: Pair) -> None:
    if max(size_px) > MAX_SIDE_PX:
        raise SlideError(f"The header claims {size_px[0]:,} × {size_px[1]:,} px; the limit is {MAX_SIDE_PX:,} a side.")
    if tile_px[0] * tile_px[1] > MAX_TILE_PX:
        raise SlideError(
            f"The image is stored in pieces of {tile_px[0]:,} × {tile_px[1]:,} px; the limit is {MAX_TILE_PX:,} "
            "pixels a piece. Convert it to a tiled TIFF."
        )

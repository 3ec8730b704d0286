"""A whole slide at 8 µm/px, and the measures of color and texture that glass, ink and tissue are told by.

Each cell is measured in 3 × 3 blocks of about 43 µm. A block map is `[3 × rows, 3 × columns]`.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide

OVERVIEW_CELL_PX = 16
OVERVIEW_MPP = CELL_UM / OVERVIEW_CELL_PX
BLOCKS_A_SIDE = 3

# The rows and the columns of some cells.
Places = tuple[np.ndarray, np.ndarray]

_SQUARE_CELLS = 16
_CELLS_AT_ONCE = 512
_BLOCK_PIXELS = (slice(0, 5), slice(5, 11), slice(11, 16))
# A cell whose colors span fewer levels than this has no texture to measure.
_PLAIN_SPAN = 10
# Added to a level before its logarithm is taken, or the noise in dark areas would pass for texture.
_DARK_LEVELS = 12
# On a grid of pixels, this much of a slanted streak's slope shows along the streak too.
_SLOPE_LEAK = 0.12


@dataclass(frozen=True)
class Texture:
    """How green's optical density changes from pixel to pixel. The first two are block maps."""

    # In the direction where it changes most. Near zero on bare glass.
    slope: np.ndarray
    # In the direction where it changes least. Near zero on streaks and edges too, but not among nuclei.
    roughness: np.ndarray
    # `[rows, columns]`: the same over whole cells. Streaks keep their direction that far; blurred tissue does not.
    cell_roughness: np.ndarray


@dataclass(frozen=True)
class Overview:
    # uint8 `[down, across, 16 rows of cells, 16, 16 columns of cells, 16, 3]`: the squares as they were read.
    squares: np.ndarray
    # The slide's height and width in cells. The last row and column may be cut off.
    extent: tuple[float, float]

    @property
    def grid(self) -> tuple[int, int]:
        return _whole_cells(self.extent)

    @property
    def share_inside(self) -> np.ndarray:
        """`[rows, columns]`: how much of each cell lies within the slide."""
        return np.outer(*(np.minimum(side - np.arange(n), 1) for side, n in zip(self.extent, self.grid, strict=True)))

    @property
    def sample(self) -> np.ndarray:
        """uint8 `[3, n]`: one pixel in 64, which is plenty to judge the slide as a whole."""
        rows, columns = self.grid
        planes = self.squares[:, :, :, 4::8, :, 4::8].transpose(6, 3, 5, 0, 2, 1, 4)
        return planes.reshape(12, len(self.squares) * _SQUARE_CELLS, -1)[:, :rows, :columns].reshape(3, -1)

    def pixels(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """uint8 `[n, 16, 16, 3]` of the cells at these places."""
        (down, row), (across, column) = np.divmod(rows, _SQUARE_CELLS), np.divmod(columns, _SQUARE_CELLS)
        return self.squares[down, across, row, :, column]

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[Places, np.ndarray]]:
        """The wanted cells as uint8 `[3, 16, 16, n]`. With the cells last, NumPy's inner loops are long."""
        rows, columns = np.nonzero(wanted)
        for start in range(0, len(rows), _CELLS_AT_ONCE):
            places = rows[start : start + _CELLS_AT_ONCE], columns[start : start + _CELLS_AT_ONCE]
            yield places, np.ascontiguousarray(self.pixels(*places).transpose(3, 1, 2, 0))

    def block_colors(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """uint8 `[n, 3]`: the middle pixel of the blocks at these places of a block map."""
        shape = (len(self.squares), _SQUARE_CELLS, BLOCKS_A_SIDE), (self.squares.shape[1], _SQUARE_CELLS, BLOCKS_A_SIDE)
        (down, row, y), (across, column, x) = np.unravel_index(rows, shape[0]), np.unravel_index(columns, shape[1])
        return self.squares[down, across, row, 2 + 5 * y, column, 2 + 5 * x]

    @functools.cached_property
    def darkest(self) -> np.ndarray:
        """int16 `[3, rows, columns]`: each cell's lowest red, green and blue."""
        return self._by_cell(np.minimum)

    @functools.cached_property
    def brightest(self) -> np.ndarray:
        """int16 `[3, rows, columns]`: each cell's highest red, green and blue."""
        return self._by_cell(np.maximum)

    @functools.cached_property
    def texture(self) -> Texture:
        maps = np.zeros((2, *self.grid, BLOCKS_A_SIDE, BLOCKS_A_SIDE), np.float32)
        cell_roughness = np.zeros(self.grid, np.float32)
        for places, pixels in self.batches(self.brightest[1] - self.darkest[1] >= _PLAIN_SPAN):
            tensors = _structure_tensors(pixels[1])
            maps[:, *places] = np.moveaxis(_slope_and_roughness(tensors), -1, 1)
            _, cell_roughness[places] = _slope_and_roughness(tensors.mean((1, 2)))
        return Texture(as_block_map(maps[0]), as_block_map(maps[1]), cell_roughness)

    def _by_cell(self, extreme: np.ufunc) -> np.ndarray:
        lines = extreme.reduce(self.squares, axis=3)
        planes = extreme.reduce(np.ascontiguousarray(lines.transpose(4, 5, 0, 2, 1, 3)))
        rows, columns = self.grid
        return planes.reshape(3, len(self.squares) * _SQUARE_CELLS, -1)[:, :rows, :columns].astype(np.int16)


def read_overview(slide: Slide) -> Overview:
    width_um, height_um = slide.size_um
    extent = height_um / CELL_UM, width_um / CELL_UM
    down, across = (-(-side // _SQUARE_CELLS) for side in _whole_cells(extent))
    side_px = _SQUARE_CELLS * OVERVIEW_CELL_PX
    corners = np.indices((down, across))[::-1].reshape(2, -1).T * side_px
    squares = read_squares(slide, OVERVIEW_MPP, corners, side_px)
    return Overview(squares.reshape(down, across, *(_SQUARE_CELLS, OVERVIEW_CELL_PX) * 2, 3), extent)


def block_counts(is_set: np.ndarray) -> np.ndarray:
    """Booleans `[16, 16, n]` as uint8 `[n, 3, 3]`: how many pixels of each block are set."""
    bands = np.stack([is_set[rows].sum(0, np.uint8) for rows in _BLOCK_PIXELS])
    return np.stack([bands[:, columns].sum(1, np.uint8).T for columns in _BLOCK_PIXELS], axis=-1)


def as_block_map(blocks: np.ndarray) -> np.ndarray:
    """`[rows, columns, 3, 3]` as a block map."""
    return blocks.swapaxes(1, 2).reshape(len(blocks) * BLOCKS_A_SIDE, -1)


def cells_as_blocks(cells: np.ndarray) -> np.ndarray:
    """`[rows, columns]` as a block map, with each cell's value in all of its blocks."""
    return cells.repeat(BLOCKS_A_SIDE, 1).repeat(BLOCKS_A_SIDE, 0)


def sum_by_cell(block_map: np.ndarray) -> np.ndarray:
    """`[rows, columns]`: the sum of a map of counts or booleans over each cell."""
    bands = block_map.reshape(-1, BLOCKS_A_SIDE, block_map.shape[1]).sum(1, np.int16)
    return bands[:, 0::3] + bands[:, 1::3] + bands[:, 2::3]


def count_around(is_set: np.ndarray, reach: int) -> np.ndarray:
    """For each place of a map, how many are set in the square that goes `reach` places each way, 7 at most.

    SciPy's filters and dilations give the same, many times slower.
    """
    (rows, columns), padded = is_set.shape, np.pad(is_set, reach).view(np.uint8)
    bands = functools.reduce(np.add, (padded[top : top + rows] for top in range(2 * reach + 1)))
    return functools.reduce(np.add, (bands[:, left : left + columns] for left in range(2 * reach + 1)))


def _whole_cells(extent: tuple[float, float]) -> tuple[int, int]:
    rows, columns = (max(1, math.ceil(side - 1e-6)) for side in extent)
    return rows, columns


def _structure_tensors(green: np.ndarray) -> np.ndarray:
    """`[16, 16, n]` to `[3, 3, 3, n]`: the mean squares and product of the two diagonal slopes, in each block."""
    density = np.log(green + np.float32(_DARK_LEVELS))
    falling, rising = density[1:, 1:] - density[:-1, :-1], density[1:, :-1] - density[:-1, 1:]
    products = falling * falling, rising * rising, falling * rising
    return np.stack([one.reshape(BLOCKS_A_SIDE, 5, BLOCKS_A_SIDE, 5, -1).sum(1).sum(2) for one in products]) / 25


def _slope_and_roughness(tensors: np.ndarray) -> np.ndarray:
    """From the square roots of the tensors' two eigenvalues."""
    first, second, mixed = tensors
    middle, half_gap = (first + second) / 2, np.sqrt(np.square((first - second) / 2) + np.square(mixed))
    most, least = np.sqrt(middle + half_gap), np.sqrt(np.maximum(middle - half_gap, 0))
    return np.stack([most, least - _SLOPE_LEAK * most])

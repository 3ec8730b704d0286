"""Reading squares of a slide at a chosen pixel size."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from gleason_jax.common.errors import SlideError
from gleason_jax.common.threads import usable_cores
from gleason_jax.slides.slide import Level, Pair, Slide
from gleason_jax.slides.tiles import GLASS

Item = TypeVar("Item")

# A level this much coarser than asked for still serves: 0.504 µm/px halved is as good as 1.
_LEVEL_SLACK = 1.05
# Level 0 is enlarged up to this much. Beyond it, the detail that a model was trained on is gone.
MAX_ENLARGEMENT = 1.25
_BAND_PX = 16_000_000
_BICUBIC_RADIUS = 2


def check_resolution(slide: Slide, mpp: float) -> None:
    coarsest = max(_level_mpp(slide, base) for base, *_ in slide.pyramids)
    if coarsest > mpp * MAX_ENLARGEMENT:
        raise SlideError(f"The slide is too coarse: it has {coarsest:.3g} µm/px and the model needs {mpp:g}.")


def read_squares(slide: Slide, mpp: float, corners_px: np.ndarray, size_px: int) -> np.ndarray:
    """uint8 `[n, size_px, size_px, 3]` for `n` top-left (x, y) corners, in pixels of `mpp` µm.

    Only tiles under the squares are decoded, each once, and they are dropped after their last use.
    Whatever lies outside the slide is glass. A square's pixels do not depend on the other squares.
    """
    first, *others = (_best_level(slide, pyramid, mpp) for pyramid in slide.pyramids)
    step = np.divide(mpp, slide.mpp)
    squares = _read_level(first, step, corners_px, size_px)
    for level in others:
        corners = corners_px - level.origin_px / step
        here = ((corners > -size_px) & (corners * step < np.multiply(level.size_px, level.downsample))).all(1)
        # Scenes lie apart, so all but one of them have glass at each pixel.
        squares[here] = np.minimum(squares[here], _read_level(level, step, corners[here], size_px))
    return squares


def read_box(level: Level, step: np.ndarray, corner_px: np.ndarray, size_px: np.ndarray) -> np.ndarray:
    """One rectangle of a level's scene, read on this thread. Each of its pixels is `step` level-0 pixels in x and y."""
    x_axis, y_axis = _axes(level, step)
    x, y = x_axis.span(corner_px[0], size_px[0]), y_axis.span(corner_px[1], size_px[1])
    reduction = x_axis.reduction, y_axis.reduction
    box = np.empty((size_px[1], size_px[0], 3), np.uint8)
    if level.expect:
        level.expect(itertools.product(x.tiles, y.tiles))
    _resample({tile: level.read_tile(*tile, reduction) for tile in itertools.product(x.tiles, y.tiles)}, x, y, box)
    return box


def _level_mpp(slide: Slide, level: Level) -> float:
    return max(np.multiply(level.downsample, slide.mpp))


def _best_level(slide: Slide, pyramid: list[Level], mpp: float) -> Level:
    """The coarsest level that is fine enough for `mpp`."""
    fine_enough = [level for level in pyramid if _level_mpp(slide, level) <= mpp * _LEVEL_SLACK]
    return fine_enough[-1] if fine_enough else pyramid[0]


def _axes(level: Level, step: np.ndarray) -> list["_Axis"]:
    return [_Axis.of(level, axis, float(step[axis] / level.downsample[axis])) for axis in (0, 1)]


def _read_level(level: Level, step: np.ndarray, corners_px: np.ndarray, size_px: int) -> np.ndarray:
    x_axis, y_axis = _axes(level, step)
    span = functools.cache(lambda axis, corner: axis.span(corner, size_px))
    spans = [(span(x_axis, x), span(y_axis, y)) for x, y in corners_px.tolist()]
    needs = [list(itertools.product(x.tiles, y.tiles)) for x, y in spans]
    order = np.lexsort(corners_px.T).tolist()
    last_user = {tile: square for square in order for tile in needs[square]}
    squares = np.empty((len(order), size_px, size_px, 3), np.uint8)
    decoded: dict[Pair, np.ndarray | None] = {}

    def decode(tile: Pair) -> None:
        decoded[tile] = level.read_tile(*tile, (x_axis.reduction, y_axis.reduction))

    def cut(square: int) -> None:
        _resample(decoded, *spans[square], squares[square])

    if level.expect:
        level.expect(last_user)
    for band, new_tiles in _bands(order, needs, max(1, _BAND_PX // (x_axis.tile * y_axis.tile))):
        _on_all_cores(decode, new_tiles)
        _on_all_cores(cut, band)
        finished = set(band)
        for tile in [tile for tile in decoded if last_user[tile] in finished]:
            del decoded[tile]
    return squares


@dataclass(frozen=True)
class _Span:
    """The source pixels that one side of a square needs."""

    length: int
    # The square's edges within them.
    edges: tuple[float, float]
    # For each tile: where to put it, and which part of it.
    tiles: dict[int, tuple[int, slice]]


@dataclass(frozen=True)
class _Axis:
    """One axis of a level after its tiles are shrunk by `reduction`."""

    reduction: int
    length: int
    tile: int
    # Source pixels for each output pixel.
    scale: float

    @classmethod
    def of(cls, level: Level, axis: int, scale: float) -> "_Axis":
        length, tile = level.size_px[axis], level.tile_px[axis]
        reduction = 1
        while 2 * reduction <= scale * _LEVEL_SLACK and (tile % (2 * reduction) == 0 or tile >= length):
            reduction *= 2
        return cls(reduction, max(1, length // reduction), -(-tile // reduction), round(scale / reduction, 9))

    def span(self, corner: float, size: int) -> _Span:
        low, high = corner * self.scale, (corner + size) * self.scale
        margin = 0 if self.scale == 1 and low == int(low) else _BICUBIC_RADIUS * max(self.scale, 1)
        start, stop = math.floor(low - margin), math.ceil(high + margin)
        first, last = max(start, 0), min(stop, self.length)
        tiles = {}
        for index in range(first // self.tile, -(-last // self.tile)) if first < last else ():
            origin = index * self.tile
            begin, end = max(first, origin), min(last, origin + self.tile)
            tiles[index] = (begin - start, slice(begin - origin, end - origin))
        return _Span(stop - start, (low - start, high - start), tiles)


def _bands(order: list[int], needs: list[list[Pair]], max_tiles: int) -> Iterator[tuple[list[int], list[Pair]]]:
    """Runs of squares, each with the tiles that no earlier run needed."""
    seen: set[Pair] = set()
    band: list[int] = []
    new_tiles: list[Pair] = []
    for square in order:
        band.append(square)
        new_tiles += [tile for tile in needs[square] if tile not in seen]
        seen.update(needs[square])
        if len(new_tiles) >= max_tiles:
            yield band, new_tiles
            band, new_tiles = [], []
    yield band, new_tiles


def _resample(decoded: dict[Pair, np.ndarray | None], x: _Span, y: _Span, square: np.ndarray) -> None:
    is_exact = (y.length, x.length) == square.shape[:2] and x.edges[0] == y.edges[0] == 0
    source = square if is_exact else np.empty((y.length, x.length, 3), np.uint8)
    source.fill(GLASS)
    for (column, (left, columns)), (row, (top, rows)) in itertools.product(x.tiles.items(), y.tiles.items()):
        if (tile := decoded[column, row]) is not None:
            part = tile[rows, columns]
            source[top : top + part.shape[0], left : left + part.shape[1]] = part
    if not is_exact:
        # Pillow takes fractional edges, and widens its filter when it shrinks.
        box = (x.edges[0], y.edges[0], x.edges[1], y.edges[1])
        square[...] = Image.fromarray(source).resize(square.shape[1::-1], Image.Resampling.BICUBIC, box)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), thread_name_prefix="decode")


def _on_all_cores(function: Callable[[Item], None], items: list[Item]) -> None:
    def work(share: Iterable[Item]) -> None:
        for item in share:
            function(item)

    # A task for each item would cost about as much as the item.
    shares = min(usable_cores(), -(-len(items) // 8))
    list(_pool().map(work, [items[start::shares] for start in range(shares)]))

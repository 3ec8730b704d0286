"""The depthwise convolution of a framed tile in shared memory, as each GPU thread does its part.

Each warp makes two rows of the tile, and each of its threads one pair of the 64 channels.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from gleason_kernels.gpu import threads
from gleason_kernels.tiles import LANES, TILE

PAIRS = LANES // 2


def tap_windows(strips: Sequence[Any], taps: Any, size: int, relu: bool) -> Iterator[tuple[int, int, list[Any]]]:
    """For each of a thread's two rows and each tap: the row, the tap's number, and the eight pixels that it meets.

    The framed tile is given as upright `strips`, `[rows, columns, 64]` each. Pixels get the type of `taps`.
    """
    warp, lane = threads.warp_and_lane()
    widths = [strip.type.shape[1] for strip in strips]
    own = [threads.Memory(strip, 2, warp * (2 * w * PAIRS) + lane) for strip, w in zip(strips, widths, strict=True)]
    for row in range(size + 1):
        pixels = [strip[(row * w + x) * PAIRS] for strip, w in zip(own, widths, strict=True) for x in range(w)]
        if relu:
            pixels = [threads.maximum(pixel, threads.zeros_like(pixel)) for pixel in pixels]
        pixels = [threads.converted(pixel, taps) for pixel in pixels]
        for y, column in itertools.product(range(2), range(size)):
            if 0 <= row - y < size:
                yield y, (row - y) * size + column, pixels[column : column + TILE]


class DepthwiseSums:
    """A thread's 2 × 8 results, for the reference `taps`, `[k × k, 64]`."""

    def __init__(self, taps: Any) -> None:
        self._taps = threads.Memory(taps, 2, threads.warp_and_lane()[1])
        self._sums: dict[tuple[int, int], Any] = {}

    def add(self, y: int, tap: int, pixels: Sequence[Any]) -> None:
        weight = self._taps[tap * PAIRS]
        for x, pixel in enumerate(pixels):
            self._sums[y, x] = threads.multiply_add(pixel, weight, self._sums.get((y, x)))

    def write(self, tile: Any, is_swizzled: bool) -> None:
        for (y, x), values in self._sums.items():
            own_pair(tile, y, x, is_swizzled)[0] = threads.converted(values, tile)


def own_pair(tile: Any, y: int, x: int, is_swizzled: bool) -> threads.Memory:
    """The place of this thread's channels, for a pixel of its warp's two rows."""
    return pair_at(tile, threads.warp_and_lane()[0] * 2 + y, x, is_swizzled)


def pair_at(tile: Any, y: threads.Index, x: int, is_swizzled: bool) -> threads.Memory:
    """The place of this thread's channels, for any pixel of a tile."""
    lane = threads.warp_and_lane()[1]
    # The arrangement for the tensor cores moves each 16 bytes of a pixel by its x.
    return threads.Memory(tile, 2, y * (TILE * PAIRS) + (lane ^ (4 * x * is_swizzled)) + x * PAIRS)

"""What to show where a level has no pixels: glass, unless level 0 has some there."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason_jax.slides.reading import read_box
from gleason_jax.slides.slide import Level, Pair
from gleason_jax.slides.tiles import GLASS

_BLACK = 8
# Black fill is looked for in this many parts of each side of a tile.
_PARTS = 4
_PROBE_REDUCTION = (8, 8)


def with_gaps_filled(levels: Sequence[Level]) -> tuple[Level, ...]:
    """One scene's levels. A reduced tile that is missing or black is made anew from the next finer level.

    Encoders drop tiles from reduced levels, and tissue is looked for in those.
    """
    base, *reduced = levels
    filled = [replace(base, read_tile=functools.partial(_read_base_tile, base))]
    for level in reduced:
        filled.append(replace(level, read_tile=functools.partial(_read_reduced_tile, level, filled[-1], base)))
    return tuple(filled)


def with_gaps_inherited(levels: Sequence[Level]) -> tuple[Level, ...]:
    """For writers that make each level from the one before: a tile that was made from a dropped one is missing too."""
    base, *reduced = levels
    trusted, gappy = [base], list[Level]()
    for level in reduced:
        read_tile = functools.partial(_read_unless_spoiled, level, list(gappy), base)
        trusted.append(replace(level, read_tile=read_tile) if gappy else level)
        if not level.bytes_under().all():
            gappy.append(level)
    return tuple(trusted)


def _read_base_tile(base: Level, column: int, row: int, reduction: Pair) -> np.ndarray | None:
    return _black_fill_as_glass(base.read_tile(column, row, reduction))


def _read_reduced_tile(
    level: Level, finer: Level, base: Level, column: int, row: int, reduction: Pair
) -> np.ndarray | None:
    pixels = level.read_tile(column, row, reduction)
    shown = _black_fill_as_glass(pixels)
    if pixels is not None and shown is pixels:
        return pixels
    # What lies past the level's edge is padding, and often black.
    box, step = level.tile_box(column, row), np.multiply(level.downsample, reduction)
    extent = box[1] - box[0]
    size = np.ceil(extent / step - 1e-6).astype(int)
    is_gap = np.ones((_PARTS, _PARTS), bool) if pixels is None else _black_parts(pixels[: size[1], : size[0]])
    gaps = (
        [box] if is_gap.all() else [box[0] + np.array([at, at + 1]) / _PARTS * extent for at in np.argwhere(is_gap.T)]
    )
    return read_box(finer, step, box[0] / step, size) if _has_pixels(base, gaps) else shown


def _has_pixels(base: Level, boxes: list[np.ndarray]) -> bool:
    """Flat tiles compress best, so only the one with the most bytes is decoded. Most of a scan can be a gap.

    OpenSlide gives no sizes, so its gaps are believed: reading a whole unscanned area through it takes minutes.
    """
    most, fullest = 0, (0, 0)
    for box in boxes:
        if (counts := base.bytes_under(box)).max(initial=0) > most:
            (columns, rows), (row, column) = base.tiles_under(box), np.unravel_index(counts.argmax(), counts.shape)
            most, fullest = int(counts.max()), (columns[column], rows[row])
    if not most:
        return False
    pixels = base.read_tile(*fullest, _PROBE_REDUCTION)
    is_uncompressed = most >= 3 * math.prod(base.tile_px)
    return is_uncompressed or (pixels is not None and pixels.max() > _BLACK)


def _read_unless_spoiled(
    level: Level, sources: list[Level], base: Level, column: int, row: int, reduction: Pair
) -> np.ndarray | None:
    box = level.tile_box(column, row)
    for source in sources:
        columns, rows = source.tiles_under(box)
        missing = (source.tile_box(columns[x], rows[y]) for y, x in np.argwhere(source.bytes_under(box) == 0))
        if any(base.bytes_under(gap).any() for gap in missing):
            return None
    return level.read_tile(column, row, reduction)


def _black_fill_as_glass(pixels: np.ndarray | None) -> np.ndarray | None:
    """Some scanners fill what they did not scan with black. Only that is pure black over a sixteenth of a tile."""
    if pixels is None or pixels[::8, ::8, 1].all() or not _black_parts(pixels).any():
        return pixels
    return np.where((pixels <= _BLACK).all(-1, keepdims=True), np.uint8(GLASS), pixels)


def _black_parts(pixels: np.ndarray) -> np.ndarray:
    rows, columns = (np.arange(1, 16 * _PARTS, 2) * side // (16 * _PARTS) for side in pixels.shape[:2])
    return ~pixels[rows[:, None], columns].any(-1).reshape(_PARTS, 8, _PARTS, 8).any((1, 3))

"""What to show where a level has no pixels: glass, unless another level shows tissue there."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason_jax.common.errors import DamagedSlideError
from gleason_jax.slides.colors import is_he
from gleason_jax.slides.reading import read_box
from gleason_jax.slides.slide import Level, Pair
from gleason_jax.slides.tiles import GLASS

_BLACK, _LIGHT = 8, 200
# Blank tiles of two levels differ in size by less than this factor.
_BLANK_BYTES_VARY = 2
# Black fill is looked for in this many parts of each side of a tile.
_PARTS = 4
_PROBE_REDUCTION = (8, 8)
# Shrinking and compression spread tissue this far into a gap beside it.
_SPREAD_PX = 2
# In levels of green: what tissue absorbs at least, and its least standard deviation. Pink glass is even.
_STAINED, _UNEVEN = 25, 5
_REMEMBERED_TILES = 16


def with_gaps_filled(levels: Sequence[Level]) -> tuple[Level, ...]:
    """One scene's levels. A reduced tile that is missing, black or blank is made anew from the next finer level.

    Encoders drop tiles from reduced levels, and tissue is looked for in those. A gap that cannot be filled is glass,
    or raises `DamagedSlideError` when it is read if a coarser level shows tissue there.
    """
    remembering = [replace(one, read_tile=functools.lru_cache(_REMEMBERED_TILES)(one.read_tile)) for one in levels]
    filled: list[Level] = []
    for number, level in enumerate(levels):
        others = filled[-1] if filled else None, levels[0], remembering[number + 1 :]
        filled.append(replace(level, read_tile=functools.partial(_read_filled, level, *others)))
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


def _read_filled(
    level: Level, finer: Level | None, base: Level, coarser: Sequence[Level], column: int, row: int, reduction: Pair
) -> np.ndarray | None:
    pixels = level.read_tile(column, row, reduction)
    shown = _black_fill_as_glass(pixels)
    is_blank = pixels is not None and _is_blank(pixels)
    if pixels is not None and shown is pixels and not is_blank:
        return pixels
    # What lies past the level's edge is padding, and often black.
    box, step = level.tile_box(column, row), np.multiply(level.downsample, reduction)
    extent = box[1] - box[0]
    size = np.ceil(extent / step - 1e-6).astype(int)
    is_gap = (
        np.ones((_PARTS, _PARTS), bool) if pixels is None or is_blank else _black_parts(pixels[: size[1], : size[0]])
    )
    gaps = (
        [box] if is_gap.all() else [box[0] + np.array([at, at + 1]) / _PARTS * extent for at in np.argwhere(is_gap.T)]
    )
    if finer and (_has_detail(finer, level, box) if is_blank else _has_pixels(base, gaps)):
        return read_box(finer, step, box[0] / step, size)
    if any(_shows_tissue(other, gap) for other in coarser for gap in gaps):
        x, y = box[0].astype(int)
        raise DamagedSlideError(f"its pixels are missing at x {x}, y {y}, where a reduced level shows tissue")
    return shown


def _shows_tissue(level: Level, box: np.ndarray) -> bool:
    first, last = box / level.downsample
    corner = np.ceil(first).astype(int) + _SPREAD_PX
    size = last.astype(int) - _SPREAD_PX - corner
    if size.min() <= _SPREAD_PX or (level.stored_bytes and not level.bytes_under(box).any()):
        return False
    pixels = read_box(level, np.array(level.downsample), corner, size)
    if pixels.min() > GLASS - _STAINED:
        return False
    absorbed = GLASS - pixels.astype(np.int16)
    red, green, blue = absorbed[absorbed[..., 1] >= _STAINED].T
    stained = green[is_he(red, green, blue)]
    return len(stained) > _SPREAD_PX * size.max() and bool(stained.std() > _UNEVEN)


def _has_pixels(base: Level, boxes: list[np.ndarray]) -> bool:
    """OpenSlide gives no sizes, so its gaps are believed: reading a whole unscanned area through it takes minutes."""
    most, fullest = _fullest_tile(base, boxes)
    if not most:
        return False
    pixels = base.read_tile(*fullest, _PROBE_REDUCTION)
    is_uncompressed = most >= 3 * math.prod(base.tile_px)
    return is_uncompressed or (pixels is not None and pixels.max() > _BLACK)


def _has_detail(finer: Level, level: Level, box: np.ndarray) -> bool:
    """Whether the finer level shows something under one of the level's blank tiles."""
    most, fullest = _fullest_tile(finer, [box])
    if most <= _BLANK_BYTES_VARY * level.bytes_under(box).min(initial=most):
        return False
    pixels = finer.read_tile(*fullest, _PROBE_REDUCTION)
    return pixels is not None and bool(np.ptp(pixels[..., 1]) > _STAINED)


def _fullest_tile(level: Level, boxes: list[np.ndarray]) -> tuple[int, Pair]:
    """The most bytes that a tile under the boxes has, and its place. Flat tiles compress best, so it speaks for all."""
    most, fullest = 0, (0, 0)
    for box in boxes:
        if (counts := level.bytes_under(box)).max(initial=0) > most:
            (columns, rows), (row, column) = level.tiles_under(box), np.unravel_index(counts.argmax(), counts.shape)
            most, fullest = int(counts.max()), (columns[column], rows[row])
    return most, fullest


def _is_blank(pixels: np.ndarray) -> bool:
    """Whether a tile is of one light color, as a writer's filling is."""
    green = pixels[..., 1]
    return bool(green[0, 0] > _LIGHT and (green[::16, ::16] == green[0, 0]).all() and (green == green[0, 0]).all())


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

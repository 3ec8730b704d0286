"""Telling whether one image of a file is a reduced copy of another, and by how much."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason_jax.slides.reading import read_box
from gleason_jax.slides.slide import Level, Mpp

# How many times smaller than the level before it a padded level may be.
_STEPS = (2, 3, 4, 8, 9, 16, 27, 32, 64)
_WINDOW_PX = 256
# Standard deviations of green, in levels, below which a window is bare glass.
_FLAT = 3
_MIN_CORRELATION = 0.3


def ways_to_extend(pyramid: Sequence[Level], image: Level, mpps: Sequence[Mpp | None], is_tiled: bool) -> list[Level]:
    """`image` as the pyramid's next level, at each scale that its size allows, the likeliest first.

    Sizes are rounded, or padded to whole tiles, so their plain ratio misplaces far pixels. `mpps` are the stated pixel
    sizes of level 0 and of `image`.
    """
    full, size, tile = np.array(pyramid[0].size_px), np.array(image.size_px), np.array(image.tile_px)
    finer = max(pyramid[-1].downsample)
    padding = tile if is_tiled else 0
    ratios = full / size
    if mpps[0] and mpps[1] and min(mpps[0]) > 0 and (stated := np.divide(mpps[1], mpps[0])).min() > 1.2 * finer:
        whole = stated.round()
        # Level 0 may be the padded one.
        is_near = ((full - padding) / whole - 1 <= size) & (size <= full / whole + padding + 1)
        if np.allclose(stated, whole, rtol=0.01) and is_near.all():
            return [_scaled(image, whole, full)]
    nearest = max(1, round(ratios.max()))
    scales: list[np.ndarray | float] = [nearest] if (abs(full / nearest - size) <= 1).all() else []
    if is_tiled and not (size % tile).any():
        wanted = [round(finer) * step for step in _STEPS if round(finer) * step not in scales]
        scales += [scale for scale in wanted if (-(-(full // scale) // tile) * tile == size).all()]
    elif not scales and abs(full / ratios[size.argmax()] - size).max() <= 1 + size.min() / 100:
        scales = [ratios]
    return [_scaled(image, np.broadcast_to(scale, 2), full) for scale in scales if np.min(scale) > finer]


def _scaled(image: Level, downsample: np.ndarray, full_px: np.ndarray) -> Level:
    width, height = np.minimum(image.size_px, np.ceil(full_px / downsample)).astype(int).tolist()
    return replace(image, size_px=(width, height), downsample=(float(downsample[0]), float(downsample[1])))


def shows_the_same(level: Level, finer: Level) -> bool:
    """Whether the edges in the level's most detailed place lie where the finer level has them."""
    window = np.minimum(np.maximum(level.tile_px, _WINDOW_PX), level.size_px)
    starts = (range(0, side, step) for side, step in zip(level.size_px, window, strict=True))
    corners = [np.minimum(corner, level.size_px - window) for corner in itertools.product(*starts)]
    downsample = np.array(level.downsample)

    def green(source: Level, corner: np.ndarray) -> np.ndarray:
        # Halving evens out the ways in which writers shrink. The outermost pixels blend with what lies beyond them.
        return read_box(source, 2 * downsample, corner / 2, np.maximum(window // 2, 3))[1:-1, 1:-1, 1].astype(float)

    def stored_bytes(source: Level, corner: np.ndarray) -> int:
        return source.bytes_under(np.array([corner, corner + window]) * downsample).sum()

    for corner in sorted(corners, key=lambda corner: -stored_bytes(level, corner)):
        if (own := green(level, corner)).std() > _FLAT:
            edges = _edges(own), _edges(green(finer, corner))
            return bool(edges[0] @ edges[1] > _MIN_CORRELATION * math.prod(map(np.linalg.norm, edges)))
    # It is bare glass all over, so the finer level must be too.
    return bool(green(finer, max(corners, key=lambda corner: stored_bytes(finer, corner))).std() <= _FLAT)


def _edges(green: np.ndarray) -> np.ndarray:
    # Clipped, or the outlines of two like pieces of tissue would outweigh what is in them.
    return np.concatenate([np.diff(green, axis=axis).ravel() for axis in (0, 1)]).clip(-8, 8)

"""What a reader process does for the review page. It keeps slides open, since opening one takes longer than a tile."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from gleason_jax.common.errors import SlideError
from gleason_jax.common.locations import Location, Url
from gleason_jax.reports.tiles import TILE_PX, Step, TileGrid, cut_tile
from gleason_jax.slides.changes import Stamp, unchanged
from gleason_jax.slides.formats import SlideFile, open_file
from gleason_jax.slides.pixel_size import believed
from gleason_jax.slides.slide import MAX_TILE_PX, Level, Mpp, Slide

# The slide on show, and those before and after it.
_KEPT_OPEN = 3
# What one call decodes at most, unless the file's own pieces are larger.
_MOST_SOURCE_PX = 4096**2


@dataclass(frozen=True)
class Layout:
    grid: TileGrid
    # As the file states it, if a scanner could have it.
    mpp: Mpp | None
    # For each of the grid's levels, whether the file has a level near enough to cut its tiles from.
    is_direct: tuple[bool, ...]


# The one that was used last comes last.
_open: dict[tuple[str, Stamp], tuple[SlideFile, contextlib.ExitStack]] = {}


def load(_on_tile: Callable[[], None]) -> None:
    """Calling it is enough for a reader to load this module."""


def read_layout(location: Location, stamp: Stamp, on_tile: Callable[[], None]) -> Layout:
    with unchanged(location, stamp):
        file = _opened(location, stamp, on_tile)
    slide = _in_pixels(file)
    grid = TileGrid.down_to_level_0(slide.size_px)
    is_direct = (all(_is_near(pyramid, max(step)) for pyramid in slide.pyramids) for step in grid.steps)
    return Layout(grid, believed(file.stated_mpp), tuple(is_direct))


def read_tile(
    location: Location, stamp: Stamp, step: Step, column: int, row: int, on_tile: Callable[[], None]
) -> bytes:
    with unchanged(location, stamp):
        return cut_tile(_in_pixels(_opened(location, stamp, on_tile)), step, column, row)


def _in_pixels(file: SlideFile) -> Slide:
    """Tiles need no pixel size, so a slide that failed for lack of one can be shown too."""
    return Slide(file.levels, (1, 1))


def _is_near(pyramid: list[Level], step: float) -> bool:
    level = next((one for one in reversed(pyramid) if max(one.downsample) <= step), pyramid[0])
    source_px = math.prod(
        min(side, TILE_PX * step / down) for side, down in zip(level.size_px, level.downsample, strict=True)
    )
    # A strip is decoded whole for any part of it, so cutting finer tiles first would only repeat the work.
    return source_px <= _MOST_SOURCE_PX or level.tile_px[0] >= level.size_px[0]


def _opened(location: Location, stamp: Stamp, on_tile: Callable[[], None]) -> SlideFile:
    # A renewed link reads like the old one, with which the slide would stay unreadable.
    key = location.address if isinstance(location, Url) else str(location), stamp
    if not (kept := _open.pop(key, None)):
        stack = contextlib.ExitStack()
        kept = stack.enter_context(open_file(location, on_tile)), stack
    _open[key] = kept
    # A plain picture is one piece, which stays decoded.
    while len(_open) > _KEPT_OPEN or sum(math.prod(file.levels[0].tile_px) for file, _ in _open.values()) > MAX_TILE_PX:
        with contextlib.suppress(SlideError):
            _open.pop(next(iter(_open)))[1].close()
    return kept[0]

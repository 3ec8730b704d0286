"""The levels of a slide that only OpenSlide reads: Hamamatsu, MIRAX, Leica, Ventana, Zeiss and others."""

import functools
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import openslide

from gleason_jax.errors import SlideError
from gleason_jax.slides import tiles
from gleason_jax.slides.pixel_size import Mpp
from gleason_jax.slides.slide import Level, Pair

# OpenSlide hides a file's own tiles, so these are of our choosing.
_TILE_PX = 512


def openslide_levels(path: Path, stack: ExitStack) -> tuple[tuple[Level, ...], Mpp | None, Pair]:
    """Also gives the stated pixel size, and the corner of the scanned area."""
    try:
        slide = stack.enter_context(openslide.OpenSlide(path))
    except openslide.OpenSlideUnsupportedFormatError as error:
        raise SlideError(
            f"OpenSlide does not recognize this {path.suffix} file: it is damaged, lacks a part, or is of a kind "
            "that is not supported."
        ) from error
    levels = tuple(
        Level(size, (_TILE_PX, _TILE_PX), (downsample, downsample), functools.partial(_read_tile, slide, number))
        for number, (size, downsample) in enumerate(zip(slide.level_dimensions, slide.level_downsamples, strict=True))
    )
    x, y = (slide.properties.get(f"openslide.mpp-{axis}") for axis in "xy")
    left, top = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    return levels, (float(x), float(y)) if x and y else None, (left, top)


def _read_tile(slide: openslide.OpenSlide, level: int, column: int, row: int, reduction: Pair) -> np.ndarray:
    x, y = (round(index * _TILE_PX * slide.level_downsamples[level]) for index in (column, row))
    region = slide.read_region((x, y), level, (_TILE_PX, _TILE_PX))
    if region.getchannel("A").getextrema() == (255, 255):
        return tiles.shrink(np.asarray(region.convert("RGB")), reduction)
    return tiles.shrink(tiles.as_rgb8(np.asarray(region), 8, "straight"), reduction)

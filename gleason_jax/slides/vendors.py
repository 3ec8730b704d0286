"""The levels of a slide that only OpenSlide reads: Hamamatsu, MIRAX, Leica, Ventana, Zeiss and others."""

import functools
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import openslide

from gleason_jax.common.errors import SlideError, UnsupportedSlideError
from gleason_jax.slides import tiles
from gleason_jax.slides.slide import Level, Pair, Scene

# OpenSlide hides a file's own tiles, so these are of our choosing.
_TILE_PX = 512
# OpenSlide has one error type. These are its words for what it has not been taught.
_UNSUPPORTED = re.compile(
    r"unsupported|not supported|unrecognized (image format|subblock dimension)|multiple macro|can't find main image",
    re.IGNORECASE,
)


def openslide_scenes(path: Path, stack: ExitStack) -> tuple[list[Scene], Pair]:
    """One scene, since OpenSlide puts a file's scans together itself, and the corner of the scanned area."""
    with _naming_unsupported():
        slide = stack.enter_context(openslide.OpenSlide(path))
    levels = tuple(
        Level(size, (_TILE_PX, _TILE_PX), (downsample, downsample), functools.partial(_read_tile, slide, number))
        for number, (size, downsample) in enumerate(zip(slide.level_dimensions, slide.level_downsamples, strict=True))
    )
    x, y = (slide.properties.get(f"openslide.mpp-{axis}") for axis in "xy")
    left, top = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    return [Scene(levels, (float(x), float(y)) if x and y else None)], (left, top)


@contextmanager
def _naming_unsupported() -> Iterator[None]:
    try:
        yield
    except openslide.OpenSlideUnsupportedFormatError as error:
        raise SlideError(
            "OpenSlide does not recognize this file: it lacks a part, or is of an unsupported kind. Copy it again with "
            "all its parts, or export the slide as a tiled RGB TIFF or OME-TIFF."
        ) from error
    except openslide.OpenSlideError as error:
        if _UNSUPPORTED.search(str(error)):
            raise UnsupportedSlideError(f'OpenSlide says "{error}"') from error
        raise


def _read_tile(slide: openslide.OpenSlide, level: int, column: int, row: int, reduction: Pair) -> np.ndarray | None:
    x, y = (round(index * _TILE_PX * slide.level_downsamples[level]) for index in (column, row))
    with _naming_unsupported():
        region = slide.read_region((x, y), level, (_TILE_PX, _TILE_PX))
    least_opacity, most_opacity = region.getchannel("A").getextrema()
    if most_opacity == 0:
        return None
    if least_opacity == 255:
        return tiles.shrink(np.asarray(region.convert("RGB")), reduction)
    return tiles.shrink(tiles.as_rgb8(np.asarray(region), 8, "straight"), reduction)

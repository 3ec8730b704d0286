"""Opening a slide of any supported format."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image

from gleason_jax.errors import DamagedSlideError, SlideError
from gleason_jax.slides import tiles
from gleason_jax.slides.folders import OPENSLIDE_SUFFIXES, PICTURE_SUFFIXES, UNSUPPORTED_SUFFIXES, is_dicom, parts_of
from gleason_jax.slides.pixel_size import Mpp, choose_mpp
from gleason_jax.slides.slide import MAX_TILE_PX, Level, Pair, Slide, check_dimensions
from gleason_jax.slides.tiff import needs_openslide, tiff_levels

MAX_SIDE_MM = 100


@dataclass(frozen=True)
class SlideFile:
    """What every reader gives."""

    reader: str
    levels: tuple[Level, ...]
    stated_mpp: Mpp | None
    qupath_origin_px: Pair = (0, 0)

    def slide(self, fallback_mpp: float | None = None, mpp: float | None = None) -> Slide:
        """`fallback_mpp` serves if the file's pixel size is missing or absurd; `mpp` serves in any case."""
        slide = Slide(self.levels, choose_mpp(self.stated_mpp, fallback_mpp, mpp), self.qupath_origin_px)
        width_mm, height_mm = (side / 1000 for side in slide.size_um)
        if max(width_mm, height_mm) > MAX_SIDE_MM:
            raise SlideError(
                f"At {slide.mpp[0]:.4g} µm/px the slide measures {width_mm:.0f} × {height_mm:.0f} mm; "
                f"the limit is {MAX_SIDE_MM} mm a side."
            )
        return slide


@contextmanager
def open_slide(
    path: Path, fallback_mpp: float | None = None, mpp: float | None = None, on_tile: Callable[[], None] = lambda: None
) -> Iterator[Slide]:
    with open_file(path, on_tile) as file:
        yield file.slide(fallback_mpp, mpp)


@contextmanager
def open_file(path: Path, on_tile: Callable[[], None] = lambda: None) -> Iterator[SlideFile]:
    """`on_tile` is called after each tile is decoded, from any thread."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise SlideError(f"The {path.suffix} format is not supported. Convert the slide to a pyramidal TIFF.")
    with ExitStack() as stack:
        try:
            with path.open("rb") as file:
                if not file.peek(1):
                    raise DamagedSlideError("it is empty")
        except OSError as error:
            raise SlideError(f"The file cannot be opened: {error.strerror}.") from error
        with _naming_damage():
            found = _read_header(path, stack)
        for level in found.levels:
            check_dimensions(level.size_px, level.tile_px)
        guarded = (replace(level, read_tile=functools.partial(_read_tile, level, on_tile)) for level in found.levels)
        yield replace(found, levels=tuple(guarded))


def _read_header(path: Path, stack: ExitStack) -> SlideFile:
    # The other libraries take a while to load, and most archives never need them.
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return open_picture(path)
    if is_dicom(path):
        from gleason_jax.slides.dicom import dicom_levels

        return SlideFile("wsidicom", *dicom_levels(parts_of(path), stack))
    if path.suffix.lower() not in OPENSLIDE_SUFFIXES:
        tiff = stack.enter_context(tifffile.TiffFile(stack.enter_context(path.open("rb"))))
        if not needs_openslide(tiff):
            return SlideFile("tifffile", *tiff_levels(tiff))
    from gleason_jax.slides.vendors import openslide_levels

    return SlideFile("OpenSlide", *openslide_levels(path, stack))


def _read_tile(level: Level, on_tile: Callable[[], None], column: int, row: int, reduction: Pair) -> np.ndarray | None:
    try:
        pixels = level.read_tile(column, row, reduction)
    except ImportError:
        raise
    except Exception as error:  # Every codec has error types of its own.
        raise DamagedSlideError(f"the tile in column {column}, row {row} cannot be decoded ({error})") from error
    on_tile()
    return None if pixels is None else tiles.black_fill_as_glass(pixels)


def open_picture(
    file: Path | BinaryIO, max_pixels: int = MAX_TILE_PX, check_size: Callable[[Pair], None] = lambda _: None
) -> SlideFile:
    """A PNG or JPEG file, which is decoded at once if its size passes."""
    with _naming_damage(), Image.open(file, formats=("PNG", "JPEG")) as image:
        if image.width * image.height > max_pixels:
            raise SlideError(
                f"The picture has {image.width:,} × {image.height:,} px; the limit is {max_pixels:,} pixels."
            )
        check_size(image.size)
        if Image.getmodebase(image.mode) == "L" and image.mode != "P":
            raise SlideError("The slide is not a brightfield color image: it is grayscale.")
        alpha = "straight" if image.has_transparency_data else None
        pixels = tiles.as_rgb8(np.asarray(image.convert("RGBA" if alpha else "RGB")), 8, alpha)
    level = Level(image.size, image.size, (1, 1), lambda _column, _row, reduction: tiles.shrink(pixels, reduction))
    return SlideFile("Pillow", (level,), None)


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (SlideError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise SlideError(f"The picture is too large: {error}") from error
    except Image.UnidentifiedImageError as error:
        raise DamagedSlideError("it is neither PNG nor JPEG") from error
    except Exception as error:  # A parser can fail in any way on a broken header.
        raise DamagedSlideError(str(error) or type(error).__name__) from error

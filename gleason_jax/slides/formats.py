"""Opening a slide of any supported format."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from gleason_jax.common.errors import DamagedSlideError, SlideError, UnsupportedSlideError, UsageError
from gleason_jax.common.locations import Location, Url
from gleason_jax.common.remote.file import RemoteFile, on_disk
from gleason_jax.common.remote.versions import RemoteError
from gleason_jax.slides import tiles
from gleason_jax.slides.changes import unchanged
from gleason_jax.slides.folders import (
    DICOM_START_BYTES,
    OPENSLIDE_SUFFIXES,
    PICTURE_SUFFIXES,
    SEVERAL_FILES_SUFFIXES,
    TIFF_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    is_dicom,
    parts_of,
    starts_as_dicom,
)
from gleason_jax.slides.gaps import with_gaps_filled
from gleason_jax.slides.pixel_size import choose_mpp
from gleason_jax.slides.scenes import side_by_side
from gleason_jax.slides.slide import MAX_TILE_PX, Level, Mpp, Pair, Scene, Slide, check_dimensions
from gleason_jax.slides.tiff import needs_openslide, open_tiff, tiff_scenes

MAX_SIDE_MM = 100

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PICTURE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP", re.DOTALL)


@dataclass(frozen=True)
class SlideFile:
    """An open file, before its pixel size is settled."""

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
    path: Location,
    fallback_mpp: float | None = None,
    mpp: float | None = None,
    on_tile: Callable[[], None] = lambda: None,
) -> Iterator[Slide]:
    with open_file(path, on_tile) as file:
        yield file.slide(fallback_mpp, mpp)


@contextmanager
def open_file(path: Location, on_tile: Callable[[], None] = lambda: None) -> Iterator[SlideFile]:
    """`on_tile` is called after each tile is decoded, from any thread."""
    with unchanged(path), ExitStack() as stack:
        with _naming_damage():
            reader, scenes, qupath_origin_px = _read_header(path, stack)
        guarded = [replace(scene, levels=_guarded(scene.levels, on_tile)) for scene in scenes]
        yield SlideFile(reader, *side_by_side(guarded), qupath_origin_px)


def _read_header(path: Location, stack: ExitStack) -> tuple[str, list[Scene], Pair]:
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UnsupportedSlideError(f"the {path.suffix} format has no reader here")
    if isinstance(path, Url):
        return _read_remote_header(path, stack)
    try:
        file = stack.enter_context(path.open("rb"))
        start = file.peek(12)
    except OSError as error:
        raise SlideError(f"The file cannot be opened: {error.strerror}.") from error
    # The other libraries take a while to load, and most archives never need them.
    if start and is_dicom(path):
        from gleason_jax.slides.dicom import dicom_scenes

        return "wsidicom", *dicom_scenes(parts_of(path), stack)
    return _read_one_file(path, file, start, stack)


def _read_remote_header(url: Url, stack: ExitStack) -> tuple[str, list[Scene], Pair]:
    file = stack.enter_context(url.open("rb"))
    start = file.read(DICOM_START_BYTES)
    if url.suffix.lower() in SEVERAL_FILES_SUFFIXES or starts_as_dicom(start):
        kind = "MIRAX, VMS and DICOM slides are made of several files, and are not read by URL"
        raise UnsupportedSlideError(kind, "Copy all of the slide's files to a disk")
    file.seek(0)
    try:
        return _read_one_file(url, file, start, stack)
    finally:
        # tifffile passes over a tag or a page that it cannot read, which would leave another slide.
        if file.failure:
            raise file.failure


def _read_one_file(
    path: Location, file: BinaryIO | RemoteFile, start: bytes, stack: ExitStack
) -> tuple[str, list[Scene], Pair]:
    """Goes by a file's first bytes where it can, since people rename files."""
    suffix, remote = path.suffix.lower(), file if isinstance(file, RemoteFile) else None
    if not start:
        raise DamagedSlideError("it is empty")
    if _PICTURE_START.match(start) or (suffix in PICTURE_SUFFIXES and not start.startswith(_TIFF_STARTS)):
        with on_disk(path, remote.version if remote else None) as picture:
            return "Pillow", [Scene(open_picture(picture).levels, None)], (0, 0)
    if suffix not in OPENSLIDE_SUFFIXES:
        if suffix not in TIFF_SUFFIXES and not start.startswith(_TIFF_STARTS):
            raise UnsupportedSlideError("it is not TIFF, DICOM, PNG, JPEG or WebP, and has no scanner's file ending")
        tiff = stack.enter_context(open_tiff(file, alone=bool(remote)))
        if not needs_openslide(tiff):
            return "tifffile", *tiff_scenes(tiff, remote)
    from gleason_jax.slides.vendors import openslide_scenes

    try:
        return "OpenSlide", *openslide_scenes(
            stack.enter_context(on_disk(path, remote.version if remote else None)), stack
        )
    except SlideError:
        # OpenSlide does not recognize a TIFF that is cut off, and this says so.
        if start.startswith(_TIFF_STARTS):
            file.seek(0)
            open_tiff(file).close()
        raise


def _guarded(levels: tuple[Level, ...], on_tile: Callable[[], None]) -> tuple[Level, ...]:
    for level in levels:
        check_dimensions(level.size_px, level.tile_px)
    return with_gaps_filled(
        [replace(level, read_tile=functools.partial(_read_tile, level, on_tile)) for level in levels]
    )


def _read_tile(level: Level, on_tile: Callable[[], None], column: int, row: int, reduction: Pair) -> np.ndarray | None:
    try:
        pixels = level.read_tile(column, row, reduction)
    except (SlideError, RemoteError, UsageError, ImportError):
        raise
    except Exception as error:  # Every codec has error types of its own.
        raise DamagedSlideError(f"the tile in column {column}, row {row} cannot be decoded ({error})") from error
    on_tile()
    return pixels


def open_small_file(file: BinaryIO, max_pixels: int) -> SlideFile:
    """A TIFF, PNG, JPEG or WebP file that has no path, such as an upload. It reads only while `file` is open."""
    start = file.read(12)
    file.seek(0)
    if not start:
        raise DamagedSlideError("it is empty")
    if _PICTURE_START.match(start):
        return open_picture(file, max_pixels)
    if not start.startswith(_TIFF_STARTS):
        raise UnsupportedSlideError("it is neither PNG, JPEG, TIFF nor WebP", "Save the picture as one of those")
    with _naming_damage():
        if needs_openslide(tiff := open_tiff(file, alone=True)):
            raise UnsupportedSlideError("it is a scanner's whole slide", "Export a part of it as PNG or TIFF")
        for page in (level.keyframe for series in tiff.series for level in series.levels):
            _check_pixels(max(page.imagewidth, page.tilewidth), max(page.imagelength, page.tilelength), max_pixels)
        scenes, _ = tiff_scenes(tiff)
    if len(scenes) > 1:
        raise UnsupportedSlideError(f"it holds {len(scenes)} pictures", "Save each as a file of its own")
    return SlideFile("tifffile", _guarded(scenes[0].levels, lambda: None), scenes[0].stated_mpp)


def _check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise SlideError(f"The picture has {width:,} × {height:,} px; the limit is {max_pixels:,} pixels.")


def open_picture(file: Path | BinaryIO, max_pixels: int = MAX_TILE_PX) -> SlideFile:
    """A PNG, JPEG or WebP file, which is decoded at once if its size passes."""
    with _naming_damage(), Image.open(file, formats=("PNG", "JPEG", "WEBP")) as image:
        _check_pixels(*image.size, max_pixels)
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
    except (SlideError, RemoteError, UsageError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise SlideError(f"The picture is too large: {error}") from error
    except Image.UnidentifiedImageError as error:
        raise DamagedSlideError("it is no whole PNG, JPEG or WebP picture") from error
    except Exception as error:  # A parser can fail in any way on a broken header.
        raise DamagedSlideError(str(error) or type(error).__name__) from error

"""Opening a slide of any supported format."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from gleason_jax.errors import DamagedSlideError, SlideError, UsageError
from gleason_jax.slides import tiles
from gleason_jax.slides.pixel_size import choose_mpp
from gleason_jax.slides.slide import Level, Slide, check_dimensions
from gleason_jax.slides.tiff import tiff_levels

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".svs", ".btf", ".tf8", ".tf2", ".qptiff", ".ptif"})
PICTURE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg"})
UNSUPPORTED_SUFFIXES = frozenset(
    {".ndpi", ".vms", ".vmu", ".mrxs", ".scn", ".bif", ".czi", ".vsi", ".isyntax", ".dcm", ".kfb", ".sdpc", ".svslide"}
)
MAX_SIDE_MM = 100
# A folder with this file holds our own results, whose overlays are no slides.
RESULTS_MARKER = "results.jsonl"


def slides_in(folder: Path) -> Iterator[Path]:
    """Slides in a folder and its subfolders, unsupported ones included, without their sidecar files.

    PNG and JPEG files count only in a folder without slides: beside slides they are previews.
    """
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise UsageError(f"{folder} cannot be listed: {error.strerror}.") from error
    files = [path for path in entries if not path.is_dir()]
    slides = [path for path in files if path.suffix.lower() in TIFF_SUFFIXES | UNSUPPORTED_SUFFIXES]
    # The files of a DICOM folder are one slide's levels.
    dicom_parts = {*[path for path in slides if path.suffix.lower() == ".dcm"][1:]}
    yield from (path for path in slides if path not in dicom_parts)
    if not slides:
        yield from (path for path in files if path.suffix.lower() in PICTURE_SUFFIXES)
    skipped = {path.with_suffix("") for path in slides if path.suffix.lower() == ".mrxs"}
    for path in entries:
        is_loop = path.is_symlink() and folder.resolve().is_relative_to(path.resolve())
        if path.is_dir() and path not in skipped and not is_loop and not (path / RESULTS_MARKER).exists():
            yield from slides_in(path)


@contextmanager
def open_slide(path: Path, fallback_mpp: float | None = None, mpp: float | None = None) -> Iterator[Slide]:
    """`fallback_mpp` serves if the file's pixel size is missing or absurd; `mpp` serves in any case."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise SlideError(f"The {path.suffix} format is not supported. Convert the slide to a pyramidal TIFF.")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise SlideError(f"The file cannot be opened: {error.strerror}.") from error
        if not file.peek(1):
            raise DamagedSlideError("it is empty")
        levels: tuple[Level, ...]
        try:
            if path.suffix.lower() in PICTURE_SUFFIXES:
                levels, stated = (_picture_level(path),), None
            else:
                levels, stated = tiff_levels(stack.enter_context(tifffile.TiffFile(file)))
        except SlideError:
            raise
        except Exception as error:  # A parser can fail in any way on a broken header.
            raise DamagedSlideError(error) from error
        slide = Slide(levels, choose_mpp(stated, fallback_mpp, mpp))
        width_mm, height_mm = (side / 1000 for side in slide.size_um)
        if max(width_mm, height_mm) > MAX_SIDE_MM:
            raise SlideError(
                f"At {slide.mpp[0]:.4g} µm/px the slide measures {width_mm:.0f} × {height_mm:.0f} mm; "
                f"the limit is {MAX_SIDE_MM} mm a side."
            )
        yield slide


def _picture_level(path: Path) -> Level:
    with Image.open(path, formats=("PNG", "JPEG")) as image:
        check_dimensions(image.size, image.size)
        if Image.getmodebase(image.mode) == "L" and image.mode != "P":
            raise SlideError("The slide is not a brightfield color image: it is grayscale.")
        alpha = "straight" if image.has_transparency_data else None
        pixels = tiles.as_rgb8(np.asarray(image.convert("RGBA" if alpha else "RGB")), 8, alpha)
    pixels = tiles.black_fill_as_glass(pixels)
    return Level(image.size, image.size, (1, 1), lambda _column, _row, reduction: tiles.shrink(pixels, reduction))

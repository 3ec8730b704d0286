"""Which files of a folder are slides, and which files make up one slide."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import AnyLocation, Location

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".svs", ".btf", ".tf8", ".tf2", ".qptiff", ".ptif"})
OPENSLIDE_SUFFIXES = frozenset({".ndpi", ".vms", ".vmu", ".mrxs", ".scn", ".bif", ".czi", ".svslide", ".avs"})
PICTURE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".webp"})
UNSUPPORTED_SUFFIXES = frozenset(
    {
        ".vsi",
        ".isyntax",
        ".i2syntax",
        ".kfb",
        ".sdpc",
        ".nd2",
        ".lif",
        ".jp2",
        ".jpx",
        ".mds",
        ".mdsx",
        ".tmap",
        ".zvi",
        ".zarr",
    }
)
DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
SEVERAL_FILES_SUFFIXES = DICOM_SUFFIXES | {".mrxs", ".vms", ".vmu"}
DICOM_START_BYTES = 132
# A folder with this file holds our own results, whose overlays are no slides.
RESULTS_MARKER = "results.jsonl"
# `a_mask.tiff` holds the labels of the slide `a`.
MASK_ENDINGS = ("_mask.tiff", "_mask.tif", "_mask.png")

_RESULT_PICTURES = ("overlays", "tissue", "report", "qupath")
_SLIDE_SUFFIXES = TIFF_SUFFIXES | OPENSLIDE_SUFFIXES | UNSUPPORTED_SUFFIXES
ALL_SUFFIXES = _SLIDE_SUFFIXES | PICTURE_SUFFIXES | DICOM_SUFFIXES
_SERIES_UID_TAG = 0x0020000E


def slides_in(folder: Path, on_mask: Callable[[Path], None] = lambda _path: None) -> Iterator[Path]:
    """Slides in a folder and its subfolders, unsupported ones included, without their parts and sidecar files.

    PNG, JPEG and WebP files count only in a folder without slides: beside slides they are previews.
    `on_mask` is told of each file that is left out because it is named like a mask.
    """
    try:
        entries = _visible(folder)
    except OSError as error:
        raise UsageError(f"{folder} cannot be listed: {error.strerror}.") from error
    # A Zarr slide is a folder.
    files = [path for path in entries if not path.is_dir() or path.suffix.lower() == ".zarr"]
    yield from (slides := slides_among(files, lambda path: is_dicom(path) and parts_of(path)[0] == path, on_mask))
    left_out = folders_left_out(slides, has_results=(folder / RESULTS_MARKER).exists())
    for path in entries:
        is_loop = path.is_symlink() and folder.resolve().is_relative_to(path.resolve())
        if path.is_dir() and path.name not in left_out and not is_loop and not (path / RESULTS_MARKER).exists():
            yield from slides_in(path, on_mask)


def slides_among(
    files: Sequence[AnyLocation], starts_series: Callable[[AnyLocation], bool], on_mask: Callable[[AnyLocation], None]
) -> list[AnyLocation]:
    """Of one folder's files. `starts_series` tells the DICOM file that stands for its slide."""
    for mask in filter(_is_mask, files):
        on_mask(mask)
    files = [path for path in files if not _is_mask(path)]
    slides = [path for path in files if path.suffix.lower() in _SLIDE_SUFFIXES or starts_series(path)]
    return slides or [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES]


def folders_left_out(slides: Sequence[Location], has_results: bool) -> set[str]:
    """The names of the folders beside these slides that hold their parts, or pictures of ours."""
    names = {path.stem if path.suffix.lower() == ".mrxs" else path.name for path in slides}
    return names.union(_RESULT_PICTURES if has_results else ())


def parts_of(slide: Path) -> list[Path]:
    """All files that hold a slide's pixels. The first stands for the slide."""
    suffix = slide.suffix.lower()
    try:
        if suffix == ".mrxs":
            return [slide, *_visible(slide.with_suffix(""))]
        if suffix in (".vms", ".vmu"):
            return [slide, *(path for path in _visible(slide.parent) if path.name.startswith(slide.stem))]
        if is_dicom(slide):
            names = _dicom_series(slide.parent.absolute(), slide.parent.stat().st_mtime_ns).get(slide.name)
            return [slide.with_name(name) for name in names or [slide.name]]
    except OSError:
        pass
    return [slide]


def is_dicom(path: Path) -> bool:
    """Archives often name these by a number or a UID alone."""
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    if path.suffix.strip(".0123456789") or path.name == "DICOMDIR" or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return starts_as_dicom(file.read(DICOM_START_BYTES))


def starts_as_dicom(start: bytes) -> bool:
    return start[DICOM_START_BYTES - 4 : DICOM_START_BYTES] == b"DICM"


@functools.lru_cache(maxsize=16)
def _dicom_series(folder: Path, _changed_ns: int) -> dict[str, list[str]]:
    """For each DICOM file's name, the names in its series. A file that cannot be read stands alone, and so fails."""
    from pydicom.filereader import read_partial

    by_series = defaultdict(list)
    for path in _visible(folder):
        if path.is_file() and is_dicom(path):
            try:
                with path.open("rb") as file:
                    series = str(read_partial(file, lambda tag, *_: tag > _SERIES_UID_TAG).SeriesInstanceUID)
            except Exception:  # A parser can fail in any way on a broken header.
                series = f"/{path.name}"
            by_series[series].append(path.name)
    return {name: names for names in by_series.values() for name in names}


def _is_mask(path: Location) -> bool:
    return path.name.lower().endswith(MASK_ENDINGS)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))

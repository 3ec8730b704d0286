"""The levels of a TIFF slide: Aperio, Philips, OME or generic."""

import functools
import math
import re
import struct

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from gleason_jax.errors import DamagedSlideError, SlideError
from gleason_jax.slides import tiles
from gleason_jax.slides.pixel_size import Mpp, stated_mpp
from gleason_jax.slides.slide import Level, Pair, check_dimensions

_NOT_A_LEVEL = re.compile(r"^(label|macro|thumbnail|overview)\b", re.IGNORECASE | re.MULTILINE)
_YCBCR_CODECS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC)
_JPEG2000_START = b"\xff\x4f\xff\x51"
# Where a codestream gives the horizontal step of its second component.
_CHROMA_STEP_AT = 46
_ALPHA: dict[int, str] = {EXTRASAMPLE.ASSOCALPHA: "premultiplied", EXTRASAMPLE.UNASSALPHA: "straight"}


def needs_openslide(tiff: tifffile.TiffFile) -> bool:
    """Hamamatsu, Ventana, Leica and Trestle store their tiles in ways that a plain reading would garble."""
    return bool(tiff.pages) and (
        tiff.is_ndpi or tiff.is_bif or tiff.is_scn or tiff.pages.first.software.startswith("MedScan")
    )


def tiff_levels(tiff: tifffile.TiffFile) -> tuple[tuple[Level, ...], Mpp | None]:
    _check_page_chain(tiff)
    series = max(tiff.series, key=lambda found: found.keyframe.imagewidth * found.keyframe.imagelength)
    base = series.keyframe
    check_dimensions(_size(base), _tile_size(base))
    _check_color(base)
    _check_single_image(tiff, series)
    tiff.filehandle.set_lock(True)
    levels = []
    for page, downsample in _pyramid(tiff, series):
        check_dimensions(_size(page), _tile_size(page))
        _check_tile_table(page)
        levels.append(Level(_size(page), _tile_size(page), downsample, functools.partial(_read_tile, page)))
    return tuple(levels), stated_mpp(tiff, base)


def mask_values(page: tifffile.TiffPage, pixels: np.ndarray) -> np.ndarray:
    """The first channel at `[n, 2]` (x, y). Only level 0 will do: smaller levels may average the labels."""
    tile_px, (_, _, columns) = _tile_size(page), _grid(page)
    indices, within = pixels // tile_px @ (1, columns), pixels % tile_px
    values = np.zeros(len(pixels), int)
    order = np.argsort(indices, kind="stable")
    for index, start, count in zip(*np.unique(indices[order], return_index=True, return_counts=True), strict=True):
        if page.databytecounts[index]:
            here = order[start : start + count]
            samples, _, _ = page.decode(_read_segment(page, index), index, jpegtables=page.jpegtables)
            assert samples is not None
            values[here] = samples[0, within[here, 1], within[here, 0], 0]
    return values


def _size(page: tifffile.TiffPage) -> Pair:
    return page.imagewidth, page.imagelength


def _tile_size(page: tifffile.TiffPage) -> Pair:
    return (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)


def _grid(page: tifffile.TiffPage) -> tuple[int, int, int]:
    """Planes, rows and columns of tiles."""
    (width, height), (tile_width, tile_height) = _size(page), _tile_size(page)
    planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
    return planes, -(-height // tile_height), -(-width // tile_width)


def _pyramid(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries
) -> list[tuple[tifffile.TiffPage, tuple[float, float]]]:
    base = series.keyframe
    grouped = [level.keyframe for level in series.levels[1:]]
    # tifffile leaves padded levels out of the pyramid, as images of their own.
    strays = [level.keyframe for other in tiff.series if other is not series for level in other.levels]
    strays = [page for page in strays if page.is_reduced and page.is_tiled and _whole_downsample(base, page)]
    pyramid: list[tuple[tifffile.TiffPage, tuple[float, float]]] = [(base, (1, 1))]
    for page in sorted(grouped + strays, key=lambda page: -page.imagewidth):
        # A label can have a level's proportions, but it is not stored as the levels are.
        is_alike = (page.is_tiled, page.samplesperpixel, page.dtype) == (
            base.is_tiled,
            base.samplesperpixel,
            base.dtype,
        )
        whole = _whole_downsample(base, page)
        may_be_padded = page.is_tiled and not np.any(np.remainder(_size(page), _tile_size(page)))
        if is_alike and (whole or not may_be_padded) and not _NOT_A_LEVEL.search(page.description):
            ratios = base.imagewidth / page.imagewidth, base.imagelength / page.imagelength
            pyramid.append((page, (whole, whole) if whole else ratios))
    return pyramid


def _whole_downsample(base: tifffile.TiffPage, page: tifffile.TiffPage) -> int | None:
    """Level sizes are rounded, or padded to whole tiles, so their plain ratio misplaces far pixels."""
    axes = list(zip(_size(base), _size(page), _tile_size(page), strict=True))
    nearest = max(1, round(max(full / size for full, size, _ in axes)))
    if all(abs(full / nearest - size) <= 1 for full, size, _ in axes):
        return nearest
    # A level of one tile fits every power from some point on, and so says nothing of its scale.
    powers = [2**n for n in range(1, 12) if all(size == -(-(full >> n) // tile) * tile for full, size, tile in axes)]
    return powers[0] if len(powers) == 1 else None


def _check_page_chain(tiff: tifffile.TiffFile) -> None:
    # tifffile stops quietly at a page that lies past the end of a cut-off file.
    if not tiff.pages:
        raise DamagedSlideError("it is cut off before its first image")
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    (following,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    if following >= tiff.filehandle.size:
        raise DamagedSlideError("it is cut off before its last image")


def _check_tile_table(page: tifffile.TiffPage) -> None:
    if not len(page.dataoffsets) == len(page.databytecounts) == math.prod(_grid(page)):
        raise DamagedSlideError("its table of tiles does not match the image's size")
    if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise DamagedSlideError("it is cut off in the middle of its tiles")


def _check_color(page: tifffile.TiffPage) -> None:
    if page.samplesperpixel not in (3, 4) or page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        raise SlideError("The slide is not a brightfield color image: its pixels are not stored as RGB.")
    if page.dtype not in (np.uint8, np.uint16):
        raise SlideError(f"Samples of type {page.dtype} are not supported; they must have 8 to 16 bits.")
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _YCBCR_CODECS:
        raise SlideError("YCbCr pixels are supported only as JPEG, or as Aperio's JPEG 2000.")


def _check_single_image(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> None:
    # Grading one of several scans would pass for the grade of all.
    scans = [s for s in tiff.series if len(s.levels) > 1] if tiff.is_ome else []
    count = max(len(scans), len(series.pages))
    if count > 1:
        raise SlideError(f"The file holds {count} scans or focal planes. Export each as a slide of its own.")


def _read_tile(page: tifffile.TiffPage, column: int, row: int, reduction: Pair) -> np.ndarray | None:
    planes, rows, columns = _grid(page)
    indices = [(plane * rows + row) * columns + column for plane in range(planes)]
    if not all(page.databytecounts[index] and page.dataoffsets[index] for index in indices):
        return None
    return _decode(page, indices, reduction)


def _decode(page: tifffile.TiffPage, indices: list[int], reduction: Pair) -> np.ndarray:
    segments = [_read_segment(page, index) for index in indices]
    is_rgb = page.photometric == PHOTOMETRIC.RGB
    if page.compression == COMPRESSION.JPEG and (len(segments), page.samplesperpixel, page.bitspersample) == (1, 3, 8):
        return tiles.decode_jpeg(segments[0], page.jpegtables, is_rgb, _tile_size(page), reduction)
    planes = [
        page.decode(data, index, jpegtables=page.jpegtables)[0] for data, index in zip(segments, indices, strict=True)
    ]
    samples = np.concatenate([np.asarray(plane) for plane in planes], axis=-1)[0]
    alpha = _ALPHA.get(page.extrasamples[0]) if page.extrasamples else None
    pixels = tiles.as_rgb8(samples, page.bitspersample, alpha)
    # Bio-Formats writes plain RGB under Aperio's code for YCbCr, and the decoder converts subsampled YCbCr itself.
    is_ycbcr = page.compression == COMPRESSION.APERIO_JP2000_YCBC and (page.parent.is_svs or not is_rgb)
    if is_ycbcr and segments[0][segments[0].find(_JPEG2000_START) + _CHROMA_STEP_AT] == 1:
        pixels = tiles.ycbcr_to_rgb(pixels)
    return tiles.shrink(pixels, reduction)


def _read_segment(page: tifffile.TiffPage, index: int) -> bytes:
    file = page.parent.filehandle
    with file.lock:
        file.seek(page.dataoffsets[index])
        return file.read(page.databytecounts[index])

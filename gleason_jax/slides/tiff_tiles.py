"""The pixels of one image in a TIFF file."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

from gleason_jax.common.errors import DamagedSlideError, UnsupportedSlideError
from gleason_jax.common.remote.file import RemoteFile
from gleason_jax.slides import tiles
from gleason_jax.slides.slide import Level, Pair, check_dimensions

_YCBCR_CODECS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC)
_ALPHA: dict[int, str] = {EXTRASAMPLE.ASSOCALPHA: "premultiplied", EXTRASAMPLE.UNASSALPHA: "straight"}


def is_color(page: TiffPage) -> bool:
    return page.samplesperpixel in (3, 4) and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)


def as_level(pages: Sequence[TiffPage], remote: RemoteFile | None) -> Level:
    """`pages` are one color page, or gray ones for red, green and blue. `remote` is their file, if on a server."""
    first = pages[0]
    check_dimensions(_size(first), _tile_size(first))
    _check_encoding(first)
    counts = np.concatenate([_tile_bytes(page) for page in pages])
    counts = counts.sum(0) * counts.all(0)

    def stored_bytes(columns: range, rows: range) -> np.ndarray:
        return counts[rows.start : rows.stop, columns.start : columns.stop]

    def expect(places: Iterable[Pair]) -> None:
        segments = (segment for x, y in places if counts[y, x] for segment in _segments(pages, x, y))
        assert remote
        remote.expect((page.dataoffsets[n], page.dataoffsets[n] + page.databytecounts[n]) for page, n in segments)

    level = Level(_size(first), _tile_size(first), (1, 1), functools.partial(_read_tile, pages, counts), stored_bytes)
    return replace(level, expect=expect) if remote else level


def mask_values(page: TiffPage, pixels: np.ndarray) -> np.ndarray:
    """The first channel at `[n, 2]` (x, y). Only level 0 will do: smaller levels may average the labels."""
    tile_px, (_, _, columns) = _tile_size(page), _grid(page)
    indices, within = pixels // tile_px @ (1, columns), pixels % tile_px
    values = np.zeros(len(pixels), int)
    order = np.argsort(indices, kind="stable")
    for index, start, count in zip(*np.unique(indices[order], return_index=True, return_counts=True), strict=True):
        if page.databytecounts[index]:
            here = order[start : start + count]
            values[here] = _samples(page, index, _read_segment(page, index))[within[here, 1], within[here, 0], 0]
    return values


def _size(page: TiffPage) -> Pair:
    return page.imagewidth, page.imagelength


def _tile_size(page: TiffPage) -> Pair:
    return (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)


def _grid(page: TiffPage) -> tuple[int, int, int]:
    """Planes, rows and columns of tiles."""
    (width, height), (tile_width, tile_height) = _size(page), _tile_size(page)
    planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
    return planes, -(-height // tile_height), -(-width // tile_width)


def _check_encoding(page: TiffPage) -> None:
    if page.dtype not in (np.uint8, np.uint16):
        raise UnsupportedSlideError(f"its samples are of type {page.dtype}, not whole numbers of 8 to 16 bits")
    if page.imagedepth > 1:
        raise UnsupportedSlideError(f"it is a volume of {page.imagedepth} planes")
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _YCBCR_CODECS:
        raise UnsupportedSlideError("its YCbCr pixels are neither JPEG nor Aperio's JPEG 2000")
    # Looking JPEG up would load a library that it does not need.
    if page.compression != COMPRESSION.JPEG and page.compression not in TIFF.DECOMPRESSORS:
        raise UnsupportedSlideError(f"its compression is {getattr(page.compression, 'name', page.compression)}")


def _tile_bytes(page: TiffPage) -> np.ndarray:
    """`[planes, rows, columns]`, with zero for a missing tile."""
    if not len(page.dataoffsets) == len(page.databytecounts) == math.prod(_grid(page)):
        raise DamagedSlideError("its table of tiles does not match the image's size")
    offsets, counts = np.array(page.dataoffsets), np.array(page.databytecounts)
    if (offsets + counts).max(initial=0, where=counts > 0) > page.parent.filehandle.size:
        raise DamagedSlideError("it is cut off in the middle of its tiles")
    return (counts * (offsets > 0)).reshape(_grid(page))


def _read_tile(
    pages: Sequence[TiffPage], counts: np.ndarray, column: int, row: int, reduction: Pair
) -> np.ndarray | None:
    if not counts[row, column]:
        return None
    page, places = pages[0], _segments(pages, column, row)
    segments = [_read_segment(*place) for place in places]
    is_rgb = page.photometric == PHOTOMETRIC.RGB
    if page.compression == COMPRESSION.JPEG and (len(segments), page.samplesperpixel, page.bitspersample) == (1, 3, 8):
        return tiles.decode_jpeg(segments[0], page.jpegtables, is_rgb, _tile_size(page), reduction)
    samples = np.concatenate([_samples(*place, data) for place, data in zip(places, segments, strict=True)], axis=-1)
    alpha = _ALPHA.get(page.extrasamples[0]) if page.extrasamples else None
    if alpha and not samples[..., 3].any():
        return None
    pixels = tiles.as_rgb8(samples, page.bitspersample, alpha)
    # Bio-Formats writes plain RGB under Aperio's code for YCbCr.
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR or page.parent.is_svs
    if (
        page.compression == COMPRESSION.APERIO_JP2000_YCBC
        and is_ycbcr
        and not tiles.jpeg2000_is_subsampled(segments[0])
    ):
        pixels = tiles.ycbcr_to_rgb(pixels)
    return tiles.shrink(pixels, reduction)


def _segments(pages: Sequence[TiffPage], column: int, row: int) -> list[tuple[TiffPage, int]]:
    """The page and the index of each of a tile's planes."""
    planes, rows, columns = _grid(pages[0])
    return [(page, (plane * rows + row) * columns + column) for page in pages for plane in range(planes)]


def _samples(page: TiffPage, index: int, data: bytes) -> np.ndarray:
    """`[height, width, samples]`."""
    return np.asarray(page.decode(data, index, jpegtables=page.jpegtables)[0])[0]


def _read_segment(page: TiffPage, index: int) -> bytes:
    file = page.parent.filehandle
    with file.lock:
        file.seek(page.dataoffsets[index])
        return file.read(page.databytecounts[index])

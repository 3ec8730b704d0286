"""Which images of a TIFF file are scans, which are their levels, and which are neither."""

import functools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

from tifffile import TiffFile, TiffPage, TiffPageSeries

from gleason_jax.common.errors import DamagedSlideError, SlideError, UnsupportedSlideError
from gleason_jax.common.remote.file import RemoteFile
from gleason_jax.slides.gaps import with_gaps_inherited
from gleason_jax.slides.pixel_size import believed, ome_pixels, stated_mpp
from gleason_jax.slides.pyramids import shows_the_same, ways_to_extend
from gleason_jax.slides.scenes import USUAL_MPP, is_overview
from gleason_jax.slides.side_images import is_side_image
from gleason_jax.slides.slide import Level, Mpp, Pair, Scene
from gleason_jax.slides.tiff_tiles import as_level, is_color

_SIDE_IMAGE = "(label|macro|thumbnail|overview|preview)"
_DESCRIBED_AS_SIDE_IMAGE = re.compile(rf"^{_SIDE_IMAGE}\b", re.IGNORECASE | re.MULTILINE)
_NAMED_AS_SIDE_IMAGE = re.compile(rf"^{_SIDE_IMAGE}\b|(?<![a-z]){_SIDE_IMAGE}([ _]?image)?$", re.IGNORECASE)
# No label or macro image is larger than the first, or than the second if it is stored unlike the scan.
_MAX_SIDE_IMAGE_PX, _MAX_MACRO_PX = 2048, 5000
# These hold one scan, and do not mark its levels as reduced.
_VENDOR_SERIES = ("svs", "philips", "qpi")
# OME's colors are signed 32-bit RGBA.
_CHANNELS = {"red": 0, "r": 0, "-16776961": 0, "green": 1, "g": 1, "16711935": 1, "blue": 2, "b": 2, "65535": 2}


@dataclass(frozen=True, eq=False)
class _Image:
    page: TiffPage
    # The series of which it is the whole, with all its channels and focal planes; `None` for a page on its own.
    stack: TiffPageSeries | None
    # Its series' first page, which the metadata describe.
    described: TiffPage
    is_named_side_image: bool
    is_vendors: bool
    remote: RemoteFile | None

    @functools.cached_property
    def mpp(self) -> Mpp | None:
        return stated_mpp(self.page.parent, self.page)

    @functools.cached_property
    def level(self) -> Level:
        return as_level(_color_pages(self), self.remote)

    @property
    def planes(self) -> int:
        return len(self.stack.pages) if self.stack else 1

    @property
    def storage(self) -> tuple:
        return self.page.is_tiled, self.page.samplesperpixel, self.page.dtype, self.planes


# Each image with the level that it makes, from fine to coarse.
_Pyramid = list[tuple[_Image, Level]]


def open_tiff(file: BinaryIO | RemoteFile, alone: bool = False) -> TiffFile:
    """Refuses a file that is cut off, and makes its description text whatever the scanner's language.

    With `alone`, other files that its OME-XML names are not opened.
    """
    tiff = TiffFile(file, _multifile=not alone)  # type: ignore[arg-type]
    if not tiff.pages:
        raise DamagedSlideError("it is cut off before its first image")
    first = tiff.pages.first
    first.description = _text(first, "ImageDescription")
    # tifffile stops quietly at a page that lies past the end of the file.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    (following,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    if following >= tiff.filehandle.size:
        raise DamagedSlideError("it is cut off before its last image")
    return tiff


def needs_openslide(tiff: TiffFile) -> bool:
    """Hamamatsu, Ventana, Leica and Trestle store their tiles in ways that a plain reading would garble."""
    return tiff.is_ndpi or tiff.is_bif or tiff.is_scn or _text(tiff.pages.first, "Software").startswith("MedScan")


def tiff_scenes(tiff: TiffFile, remote: RemoteFile | None = None) -> tuple[list[Scene], Pair]:
    """The scans in the file's order, and the corner that QuPath counts from. `remote` is the file, if on a server."""
    tiff.filehandle.set_lock(True)
    images = sorted(_images(tiff, remote), key=lambda image: -image.page.imagewidth * image.page.imagelength)
    largest, *others = [image for image in images if not image.is_named_side_image] or images
    pyramids = [[(largest, largest.level)]]
    for image in others:
        if not _joins(pyramids, image) and _is_scan(image, largest):
            pyramids.append([(image, image.level)])
    pyramids.sort(key=lambda pyramid: pyramid[0][0].page.treeindex)
    scenes = [Scene(tuple(level for _, level in pyramid), pyramid[0][0].mpp) for pyramid in pyramids]
    if tiff.is_svs:
        scenes = [replace(scene, levels=with_gaps_inherited(scene.levels)) for scene in scenes]
    # QuPath opens OME-TIFF with Bio-Formats, and OpenSlide gives no bounds to a vendor's TIFF.
    is_generic = not (tiff.is_ome or tiff.is_svs or tiff.is_philips)
    return scenes, _first_stored_px(scenes[0].levels[0]) if is_generic and largest.page.is_tiled else (0, 0)


def _text(page: TiffPage, tag: str) -> str:
    value = page.tags.valueof(tag, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _images(tiff: TiffFile, remote: RemoteFile | None) -> Iterator[_Image]:
    # An OME series can lie in another file, which is a slide of its own.
    for series in (series for series in tiff.series if series.keyframe.parent is tiff):
        is_vendors = series.kind in _VENDOR_SERIES
        # tifffile names a vendor's images by their order alone, and stacks any other pages that look alike.
        name, is_loose = "" if is_vendors else series.name, series.kind in ("generic", "uniform")
        for level in series.levels:
            for page in [page.aspage() for page in level.pages if page] if is_loose else [level.keyframe]:
                is_named = _NAMED_AS_SIDE_IMAGE.search(name or _text(page, "PageName"))
                is_aside = bool(is_named or _DESCRIBED_AS_SIDE_IMAGE.search(_text(page, "ImageDescription")))
                yield _Image(page, None if is_loose else level, series.keyframe, is_aside, is_vendors, remote)


def _color_pages(image: _Image) -> list[TiffPage]:
    if is_color(image.page):
        if image.planes > 1:
            kind = f"it holds a stack of {image.planes} focal planes or time points"
            raise UnsupportedSlideError(kind, "Export the sharpest one as a slide of its own")
        return [image.page]
    pixels = ome_pixels(image.described) if image.page.parent.is_ome else None
    if image.stack and pixels is not None and (image.planes, image.page.samplesperpixel) == (3, 1):
        names = [channel.get("Name") or channel.get("Color", "") for channel in pixels.iterfind("{*}Channel")]
        colors = [_CHANNELS.get(name.strip().lower(), -1) for name in names]
        pages = [page for page in image.stack.pages if page and page.parent is image.page.parent]
        if sorted(colors) == [0, 1, 2] and len(pages) == 3:
            return [pages[colors.index(color)].aspage() for color in range(3)]
    raise SlideError(
        "The slide is not a brightfield color image: its pixels are not stored as RGB. If it is one, export it as an "
        "RGB TIFF, or as an OME-TIFF whose three channels are named Red, Green and Blue."
    )


def _joins(pyramids: list[_Pyramid], image: _Image) -> bool:
    """Whether `image` is a smaller copy of a scan. It becomes a level of it if it is stored as the scan is."""
    is_marked = image.page.is_reduced or image.page.is_subifd or image.is_vendors
    if image.page.is_subifd:
        pyramids = [pyramid for pyramid in pyramids if pyramid[0][0].page.treeindex == image.page.treeindex[:1]]
    # A label can have a level's proportions, but it is not stored as the levels are.
    pyramids = [p for p in pyramids if p[0][0].storage == image.storage or (not is_marked and is_color(image.page))]
    ways = [
        (pyramid, level)
        for pyramid in pyramids
        for level in ways_to_extend(
            [level for _, level in pyramid], image.level, (pyramid[0][0].mpp, image.mpp), image.page.is_tiled
        )
    ]
    for pyramid, level in ways:
        # Some writers mark no level, and then only the pixels tell the first one from a second scan.
        is_expected = is_marked or (len(pyramid) > 1 and not pyramid[-1][0].page.is_reduced)
        if (is_expected and len(ways) == 1) or shows_the_same(level, pyramid[-1][1]):
            if pyramid[0][0].storage == image.storage:
                pyramid.append((image, level))
            return True
    return False


def _is_scan(image: _Image, largest: _Image) -> bool:
    """For an image that is neither a copy of a larger one nor named as a label or the like."""
    page = image.page
    is_gray = not is_color(page) and image.planes != 3
    if page.is_reduced or page.is_subifd or image.is_vendors or is_gray:
        return False
    side_px, is_alike = max(page.imagewidth, page.imagelength), image.storage == largest.storage
    if side_px > (_MAX_SIDE_IMAGE_PX if is_alike else _MAX_MACRO_PX):
        return True
    if not (mpp := believed(image.mpp)) and side_px <= _MAX_SIDE_IMAGE_PX and (believed(largest.mpp) or not is_alike):
        return False
    # Converters give every page the scan's pixel size, so that proves nothing. Overviews are left out later.
    return is_overview(mpp) or not is_side_image(image.level, mpp or USUAL_MPP, is_alike)


def _first_stored_px(base: Level) -> Pair:
    """The corner of the box around the tiles that are there, to which OpenSlide bounds a sparse TIFF."""
    is_stored = base.bytes_under() > 0
    return int(is_stored.any(0).argmax()) * base.tile_px[0], int(is_stored.any(1).argmax()) * base.tile_px[1]

"""The scans in a DICOM series. wsidicom reads each file's frames; how the files fit together is decided here."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.filereader import read_partial
from wsidicom.errors import WsiDicomNotFoundError
from wsidicom.file import WsiDicomFileSource
from wsidicom.geometry import Point

from gleason_jax.common.errors import DamagedSlideError, SlideError, UnsupportedSlideError
from gleason_jax.slides import tiles
from gleason_jax.slides.pyramids import shows_the_same, ways_to_extend
from gleason_jax.slides.slide import Level, Mpp, Pair, Scene, check_dimensions

_PYRAMID_UID_TAG = 0x00080019
# The levels of one scan differ in their origins by a pixel or so.
_SAME_ORIGIN_MM = 0.1
# Glass has both chroma samples near 128 as YCbCr, and green and blue far above that as RGB.
_NEUTRAL, _BRIGHT = (118, 138), 190


@dataclass(frozen=True, eq=False)
class _Image:
    """One instance: a level of a scan, in one file or split over several."""

    level: Level
    mpp: Mpp | None
    # Whether it merges several focal planes, and the height of the plane that is read.
    focus: tuple[bool, float]
    origin_mm: tuple[float, float]
    pyramid: str
    is_resampled: bool

    @classmethod
    def of(cls, instance: Any) -> "_Image":
        with instance.image_data.files[0].open("rb") as file:
            header = read_partial(file, lambda tag, *_: tag > _PYRAMID_UID_TAG)
        z = sorted(instance.focal_planes)[len(instance.focal_planes) // 2]
        placing = instance.image_coordinate_system
        return cls(
            _as_level(instance, z),
            instance.mpp and (instance.mpp.width, instance.mpp.height),
            (instance.ext_depth_of_field, z),
            (placing.origin.x, placing.origin.y) if placing else (0, 0),
            header.get("PyramidUID", ""),
            "RESAMPLED" in header.ImageType,
        )

    def rank(self) -> tuple:
        """Fine before coarse, large before small, and the best focus first."""
        return self.mpp or (math.inf,), -math.prod(self.level.size_px), not self.focus[0], abs(self.focus[1])

    def is_same_area(self, other: "_Image") -> bool:
        if self.pyramid and other.pyramid:
            return self.pyramid == other.pyramid
        return math.dist(self.origin_mm, other.origin_mm) <= _SAME_ORIGIN_MM

    def is_other_plane_of(self, other: "_Image") -> bool:
        is_alike = (self.level.size_px, self.mpp) == (other.level.size_px, other.mpp)
        return is_alike and self.focus != other.focus and self.is_same_area(other)


def dicom_scenes(files: Sequence[Path], stack: ExitStack) -> tuple[list[Scene], Pair]:
    """The scans of a series, the finest and largest first. Of several focal planes, the nominal one is taken."""
    instances: list[Any] = []
    with suppress(WsiDicomNotFoundError):
        instances = list(stack.enter_context(closing(WsiDicomFileSource.open(files))).level_instances)
    # wsidicom passes over a file that it cannot read, which may hold level 0 or a whole scan.
    used = {Path(file).name for instance in instances for file in instance.image_data.files}
    for file in files:
        if file.name not in used:
            _check_is_no_scan(file)
    if not instances:
        raise UnsupportedSlideError("this DICOM series holds no whole-slide scan", "Give the scan's own series")
    if any(len(instance.optical_paths) > 1 or instance.image_data.samples_per_pixel != 3 for instance in instances):
        raise SlideError("The slide is not a brightfield color image: its pixels are not stored as RGB.")
    placed: list[_Image] = []
    pyramids: list[tuple[_Image, list[Level]]] = []
    for image in sorted(map(_Image.of, instances), key=_Image.rank):
        if not any(map(image.is_other_plane_of, placed)):
            placed.append(image)
            if not _joins(pyramids, image):
                pyramids.append((image, [image.level]))
    return [Scene(tuple(levels), base.mpp) for base, levels in pyramids], (0, 0)


def _check_is_no_scan(file: Path) -> None:
    header = pydicom.dcmread(file, defer_size=1024)
    is_slide = header.SOPClassUID == uid.VLWholeSlideMicroscopyImageStorage
    if not is_slide or {"LABEL", "OVERVIEW", "THUMBNAIL", "LOCALIZER"} & set(header.get("ImageType", ())):
        return
    if "PixelData" not in header:
        raise DamagedSlideError(f"{file.name} is cut off, or holds no pixels")
    raise UnsupportedSlideError(
        f"{file.name} cannot be read as a scan of this series ({header.file_meta.TransferSyntaxUID.name}, "
        f"{header.get('PhotometricInterpretation')}, {header.get('BitsStored')} bits)"
    )


def _joins(pyramids: list[tuple[_Image, list[Level]]], image: _Image) -> bool:
    """Whether `image` is a smaller copy of a scan. It becomes a level of it if its scale can be told."""
    near = [(base, levels) for base, levels in pyramids if base.is_same_area(image)]
    is_coarser = bool(near) and all(base.mpp != image.mpp for base, _ in near)
    # Some scanners give each level an origin of its own.
    ways = [
        (levels, level)
        for base, levels in near or pyramids
        for level in ways_to_extend(levels, image.level, (base.mpp, image.mpp), is_tiled=True)
    ]
    for levels, level in ways:
        if (is_coarser and len(ways) == 1) or shows_the_same(level, levels[-1]):
            levels.append(level)
            return True
    return is_coarser and image.is_resampled


def _as_level(instance: Any, z: float) -> Level:
    image, path = instance.image_data, instance.default_path
    size_px, tile_px = instance.size.to_tuple(), instance.tile_size.to_tuple()
    check_dimensions(size_px, tile_px)

    def frame(column: int, row: int) -> bytes:
        at = Point(column, row), z, path
        if image.is_sparse(*at):
            return b""
        if not (data := image.get_encoded_tile(*at)):
            raise DamagedSlideError("it is cut off in the middle of its frames")
        return data

    def stored_bytes(columns: range, rows: range) -> np.ndarray:
        return np.array([[len(frame(column, row)) for column in columns] for row in rows], int)

    is_ycbcr = functools.cache(lambda: _is_ycbcr(image, frame))

    def read_tile(column: int, row: int, reduction: Pair) -> np.ndarray | None:
        if not (data := frame(column, row)):
            return None
        if image.transfer_syntax == uid.JPEGBaseline8Bit:
            return tiles.decode_jpeg(data, None, image.photometric_interpretation == "RGB", tile_px, reduction)
        pixels = np.asarray(image.decoder.decode(data))
        return tiles.shrink(tiles.ycbcr_to_rgb(pixels) if is_ycbcr() else pixels, reduction)

    return Level(size_px, tile_px, (1, 1), read_tile, stored_bytes)


def _is_ycbcr(image: Any, frame: Callable[[int, int], bytes]) -> bool:
    """Whether JPEG 2000 frames decode to YCbCr. Converters mislabel them both ways, so glass in the first decides."""
    if image.transfer_syntax not in uid.JPEG2000TransferSyntaxes:
        return False
    data = next(filter(None, (frame(*tile) for tile in np.ndindex(image.tiled_size.to_tuple()))))
    if tiles.jpeg2000_has_color_transform(data) or tiles.jpeg2000_is_subsampled(data):
        return False
    first, second, third = np.median(np.asarray(image.decoder.decode(data)).reshape(-1, 3), axis=0)
    if first > _BRIGHT and _NEUTRAL[0] < second < _NEUTRAL[1] and _NEUTRAL[0] < third < _NEUTRAL[1]:
        return True
    return min(second, third) <= _BRIGHT and image.photometric_interpretation.startswith("YBR")

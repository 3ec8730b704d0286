"""The levels of a DICOM slide, through wsidicom."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.uid import JPEGBaseline8Bit
from wsidicom import WsiDicom
from wsidicom.errors import WsiDicomNotFoundError

from gleason_jax.errors import SlideError
from gleason_jax.slides import tiles
from gleason_jax.slides.pixel_size import Mpp
from gleason_jax.slides.slide import Level, Pair


def dicom_levels(files: Sequence[Path], stack: ExitStack) -> tuple[tuple[Level, ...], Mpp | None]:
    try:
        slide = stack.enter_context(WsiDicom.open(files))
    except WsiDicomNotFoundError as error:
        raise SlideError(
            "No whole-slide image was found in this DICOM series: it is damaged, or of another kind."
        ) from error
    # Grading one of several scans would pass for the grade of all.
    if len(slide.pyramids) > 1:
        raise SlideError(f"The series holds {len(slide.pyramids)} scans. Export each as a slide of its own.")
    base = slide.levels[0]
    if len(base.optical_paths) > 1 or base.default_instance.image_data.samples_per_pixel != 3:
        raise SlideError("The slide is not a brightfield color image: its pixels are not stored as RGB.")
    levels = []
    for level in slide.levels:
        # Sizes are rounded, so where they fit a power of two, that is the true scale.
        whole, sides = (
            2 ** (level.level - base.level),
            list(zip(base.size.to_tuple(), level.size.to_tuple(), strict=True)),
        )
        x, y = (whole if abs(full / whole - side) <= 1 else full / side for full, side in sides)
        read_tile = functools.partial(_read_tile, slide, level)
        levels.append(Level(level.size.to_tuple(), level.tile_size.to_tuple(), (x, y), read_tile))
    return tuple(levels), (base.mpp.width, base.mpp.height)


def _read_tile(slide: WsiDicom, level: Any, column: int, row: int, reduction: Pair) -> np.ndarray:
    image = level.default_instance.image_data
    if image.transfer_syntax == JPEGBaseline8Bit:
        data = slide.read_encoded_tile(level.level, (column, row), crop_to_image_boundary=False)
        return tiles.decode_jpeg(
            data, None, image.photometric_interpretation == "RGB", level.tile_size.to_tuple(), reduction
        )
    return tiles.shrink(
        np.asarray(slide.read_tile(level.level, (column, row), crop_to_image_boundary=False)), reduction
    )

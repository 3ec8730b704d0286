"""Telling a label or a macro image from a small scan by its pixels, where the file gives it no name."""

import numpy as np

from gleason_jax.common.errors import UnsupportedSlideError
from gleason_jax.slides.colors import is_he
from gleason_jax.slides.gaps import with_gaps_filled
from gleason_jax.slides.reading import read_box
from gleason_jax.slides.slide import Level, Mpp, Slide
from gleason_jax.slides.tiles import GLASS
from gleason_jax.slides.tissue import find_patch_tissue

_JUDGED_SIDE_PX = 512
# Print absorbs at least this many levels on average over the three colors, and covers this share of a label.
_PRINT, _PRINTED_SHARE = 140, 0.005
# The standard deviation of green, in levels, below which an image is bare glass.
_BLANK = 3
# Levels by which a flat color varies, and by which writing stands out from its paper.
_FLAT, _WRITTEN = 12, 80


def is_side_image(image: Level, mpp: Mpp, is_stored_like_scan: bool) -> bool:
    """True if it shows only writing, or anything else but tissue, or if it shows print and is stored unlike the scan.

    Raises `UnsupportedSlideError` if it could be either: a label must reach no output, and no tissue may be lost.
    """
    (image,), step = with_gaps_filled([image]), np.full(2, max(1, max(image.size_px) // _JUDGED_SIDE_PX))
    absorbed = GLASS - read_box(image, step, np.zeros(2), np.maximum(image.size_px // step, 1)).astype(np.int16)
    if absorbed[..., 1].std() < _BLANK:
        return False
    if _is_writing(absorbed.reshape(-1, 3)) or not find_patch_tissue(Slide((image,), mpp)).mask.any():
        return True
    # Nuclei can be so dark that `is_he` sees no hue in them, but they still absorb green most.
    red, green, blue = absorbed[absorbed.mean(-1) > _PRINT].T
    is_print = ~is_he(red - green + _PRINT, np.full_like(green, _PRINT), blue - green + _PRINT)
    if is_print.sum() < _PRINTED_SHARE * absorbed[..., 1].size:
        return False
    if is_stored_like_scan:
        width, height = image.size_px
        kind = f"its unnamed image of {width:,} × {height:,} px could be a label or a scan with ink on it"
        raise UnsupportedSlideError(kind, "Export each scan as a slide of its own")
    return True


def _is_writing(colors: np.ndarray) -> bool:
    """Whether `[n, 3]` colors are those of flat paper and one flat pen. Tissue has every shade between its colors."""
    from_paper = _from_median(colors)
    written = colors[from_paper > _WRITTEN]
    if np.mean(from_paper <= _FLAT) < 0.5 or 2 * len(written) <= np.sum(from_paper > 2 * _FLAT):
        return False
    return bool(np.mean(_from_median(written) <= _FLAT) > 0.5)


def _from_median(colors: np.ndarray) -> np.ndarray:
    return np.abs(colors - np.median(colors, axis=0)).max(1)

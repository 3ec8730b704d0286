"""The tissue with each tumor cell tinted by its pattern, above a legend."""

import imagecodecs
import numpy as np
import simplejpeg
from PIL import Image, ImageDraw, ImageFont

from gleason_jax.common.figures import format_percent
from gleason_jax.common.vocabulary import CELL_UM, GP3, NOT_A_DEVICE
from gleason_jax.grading.grade import Grading
from gleason_jax.slides.picture import picture_box

# From the Okabe-Ito palette, which survives color blindness. Non-tumor stays untinted.
PATTERN_COLORS = {"GP3": (240, 228, 66), "GP4": (0, 158, 115), "GP5": (0, 60, 178)}
CLASS_COLORS = {"non-tumor": (150, 150, 150), **PATTERN_COLORS}

_OPACITY = 107
_SMALLEST_SIDE_PX = 900
_LEGEND_PX = (560, 96)
_PLAIN_TISSUE, _PLAIN_CELL_PX = (226, 180, 210), 4


def draw_overlay(picture: bytes | None, mask: np.ndarray, classes: np.ndarray, grading: Grading, caption: str) -> bytes:
    """PNG. `picture` is the slide's tissue picture, and `classes` has one entry for each cell of `mask`."""
    shown = mask[picture_box(mask)]
    tissue = _enlarged(simplejpeg.decode_jpeg(picture) if picture else _plain_tissue(shown))
    _tint(tissue, shown, classes)
    height, width, _ = tissue.shape
    page = np.full((height + _LEGEND_PX[1], max(width, _LEGEND_PX[0]), 3), 255, np.uint8)
    left = (page.shape[1] - width) // 2
    page[:height, left : left + width] = tissue
    page[height:, : _LEGEND_PX[0]] = _legend(grading, caption, 1000 / CELL_UM * height / len(shown))
    # Pillow tries every filter on each row, which takes several times as long for a file of about the same size.
    png = imagecodecs.PNG
    return bytes(imagecodecs.png_encode(page, level=1, filter=png.FILTER.UP, strategy=png.STRATEGY.RLE))


def _plain_tissue(mask: np.ndarray) -> np.ndarray:
    colors = np.where(mask[..., None], _PLAIN_TISSUE, 255).astype(np.uint8)
    return colors.repeat(_PLAIN_CELL_PX, 0).repeat(_PLAIN_CELL_PX, 1)


def _enlarged(pixels: np.ndarray) -> np.ndarray:
    height, width, _ = pixels.shape
    if (zoom := min(3, -(-_SMALLEST_SIDE_PX // max(height, width)))) == 1:
        return pixels
    return np.array(Image.fromarray(pixels).resize((width * zoom, height * zoom), Image.Resampling.BICUBIC))


def _tint(pixels: np.ndarray, mask: np.ndarray, classes: np.ndarray) -> None:
    """In place, and only on the tumor cells: most of a picture is glass."""
    side_px = len(pixels) // len(mask)
    by_cell = pixels.reshape(len(mask), side_px, -1, side_px * 3)
    for pattern, color in enumerate(PATTERN_COLORS.values(), start=GP3):
        rows, columns = np.argwhere(mask)[classes == pattern].T
        tint = np.tile(np.array(color, np.uint16), side_px) * _OPACITY + 127
        by_cell[rows, :, columns] = (by_cell[rows, :, columns].astype(np.uint16) * (255 - _OPACITY) + tint) // 255


def _legend(grading: Grading, caption: str, mm_px: float) -> Image.Image:
    legend = Image.new("RGB", _LEGEND_PX, "white")
    pen = ImageDraw.Draw(legend)
    font, small = ImageFont.load_default(16), ImageFont.load_default(12)
    pen.rectangle((12, 12, 12 + mm_px, 15), "black")
    pen.text((20 + mm_px, 6), "1 mm", "black", small)
    tumor = f" ({grading.gleason_score}), {format_percent(grading.tumor_pct)} tumor"
    pen.text((12, 28), grading.grade + tumor * grading.is_tumor, "black", font)
    shares = grading.gp3_pct, grading.gp4_pct, grading.gp5_pct
    for left, (name, color), share in zip((236, 342, 448), PATTERN_COLORS.items(), shares, strict=True):
        pen.rectangle((left, 30, left + 14, 44), color)
        pen.text((left + 20, 28), name + f" {format_percent(share)}" * grading.is_tumor, "black", font)
    pen.multiline_text((12, 56), f"{caption}\n{NOT_A_DEVICE}", "dimgray", small)
    return legend

"""The tissue with each tumor cell tinted by its pattern, above a legend."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gleason_jax.common.vocabulary import CELL_UM, NOT_A_DEVICE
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
    box = picture_box(mask)
    tints = np.zeros((*mask[box].shape, 4), np.uint8)
    tints[mask[box]] = np.array([(0, 0, 0, 0), *((*color, _OPACITY) for color in PATTERN_COLORS.values())])[classes]
    tissue = Image.open(io.BytesIO(picture)) if picture else _plain_tissue(mask[box])
    zoom = min(3, -(-_SMALLEST_SIDE_PX // max(tissue.size)))
    tissue = tissue.resize((tissue.width * zoom, tissue.height * zoom), Image.Resampling.BICUBIC)
    tint = Image.fromarray(tints).resize(tissue.size, Image.Resampling.NEAREST)
    tissue.paste(tint, mask=tint)
    page = Image.new("RGB", (max(tissue.width, _LEGEND_PX[0]), tissue.height + _LEGEND_PX[1]), "white")
    page.paste(tissue, ((page.width - tissue.width) // 2, 0))
    page.paste(_legend(grading, caption, 1000 / CELL_UM * tissue.height / len(tints)), (0, tissue.height))
    encoded = io.BytesIO()
    page.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def _plain_tissue(mask: np.ndarray) -> Image.Image:
    colors = np.where(mask[..., None], _PLAIN_TISSUE, 255).astype(np.uint8)
    return Image.fromarray(colors.repeat(_PLAIN_CELL_PX, 0).repeat(_PLAIN_CELL_PX, 1))


def _legend(grading: Grading, caption: str, mm_px: float) -> Image.Image:
    legend = Image.new("RGB", _LEGEND_PX, "white")
    pen = ImageDraw.Draw(legend)
    font, small = ImageFont.load_default(16), ImageFont.load_default(12)
    pen.rectangle((12, 12, 12 + mm_px, 15), "black")
    pen.text((20 + mm_px, 6), "1 mm", "black", small)
    tumor = f" ({grading.gleason_score}), {grading.tumor_pct:.{int(grading.tumor_pct < 1)}f}% tumor"
    pen.text((12, 28), grading.grade + tumor * grading.is_tumor, "black", font)
    shares = grading.gp3_pct, grading.gp4_pct, grading.gp5_pct
    for left, (name, color), share in zip((236, 342, 448), PATTERN_COLORS.items(), shares, strict=True):
        pen.rectangle((left, 30, left + 14, 44), color)
        pen.text((left + 20, 28), name + f" {share:.0f}%" * grading.is_tumor, "black", font)
    pen.multiline_text((12, 56), f"{caption}\n{NOT_A_DEVICE}", "dimgray", small)
    return legend

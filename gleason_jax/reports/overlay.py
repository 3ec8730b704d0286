"""The tissue with each tumor cell tinted by its pattern, above a legend."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gleason_jax.files import replacing
from gleason_jax.grading.grade import Grading
from gleason_jax.slides.tissue import OVERVIEW_CELL_PX, Tissue
from gleason_jax.vocabulary import CELL_UM, CLASSES, NON_TUMOR, NOT_A_DEVICE

# From the Okabe-Ito palette, which survives color blindness. Non-tumor stays untinted.
PATTERN_COLORS = {"GP3": (240, 228, 66), "GP4": (0, 158, 115), "GP5": (0, 60, 178)}

_OPACITY = 0.42
_SMALLEST_SIDE_PX = 900
_LARGEST_SIDE_PX = 4096
_LEGEND_PX = (560, 96)


def save_overlay(path: Path, tissue: Tissue, classes: np.ndarray, grading: Grading, caption: str) -> None:
    """`classes` has one entry for each of `tissue.cells`."""
    picture, cell_px = _tinted_tissue(tissue, classes)
    page = Image.new("RGB", (max(picture.width, _LEGEND_PX[0]), picture.height + _LEGEND_PX[1]), "white")
    page.paste(picture, ((page.width - picture.width) // 2, 0))
    page.paste(_legend(grading, caption, 1000 / CELL_UM * cell_px), (0, picture.height))
    with replacing(path) as scratch:
        page.save(scratch, compress_level=1)


def _tinted_tissue(tissue: Tissue, classes: np.ndarray) -> tuple[Image.Image, int]:
    grid = np.full(tissue.mask.shape, NON_TUMOR)
    grid[tissue.mask] = classes
    shown = grid[tuple(tissue.thumbnail_cells.T)]
    thumbnails = tissue.thumbnails.copy()
    for name, color in PATTERN_COLORS.items():
        chosen = shown == CLASSES.index(name)
        thumbnails[chosen] = thumbnails[chosen] * np.float32(1 - _OPACITY) + np.array(color, np.float32) * _OPACITY
    places = tissue.thumbnail_cells - tissue.thumbnail_cells.min(0)
    rows, columns = (places.max(0) + 1).tolist()
    step = 1
    while max(rows, columns) * OVERVIEW_CELL_PX > _LARGEST_SIDE_PX * step:
        step *= 2
    cell_px = OVERVIEW_CELL_PX // step
    canvas = np.full((rows, cell_px, columns, cell_px, 3), 255, np.uint8)
    canvas[places[:, 0], :, places[:, 1]] = thumbnails[:, ::step, ::step]
    picture = Image.fromarray(canvas.reshape(rows * cell_px, columns * cell_px, 3))
    zoom = min(3, -(-_SMALLEST_SIDE_PX // max(picture.size)))
    return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.BICUBIC), cell_px * zoom


def _legend(grading: Grading, caption: str, mm_px: float) -> Image.Image:
    legend = Image.new("RGB", _LEGEND_PX, "white")
    pen = ImageDraw.Draw(legend)
    font, small = ImageFont.load_default(16), ImageFont.load_default(12)
    pen.rectangle((12, 12, 12 + mm_px, 15), "black")
    pen.text((20 + mm_px, 6), "1 mm", "black", small)
    pen.text((12, 28), f"{grading.grade}, {grading.tumor_pct:.0f}% tumor", "black", font)
    shares = grading.gp3_pct, grading.gp4_pct, grading.gp5_pct
    for left, (name, color), share in zip((220, 330, 440), PATTERN_COLORS.items(), shares, strict=True):
        pen.rectangle((left, 30, left + 14, 44), color)
        pen.text((left + 20, 28), f"{name} {share:.0f}%", "black", font)
    pen.multiline_text((12, 56), f"{caption}\n{NOT_A_DEVICE}", "dimgray", small)
    return legend

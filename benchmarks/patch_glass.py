"""How a Gleason model's calls on strips of labelled tissue change when glass surrounds them.

    python -m benchmarks.patch_glass SQUARES.csv

The table has `slide`, `x`, `y`, `size` and `label` columns, as for training. A few minutes.
"""

import io
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.machine import show
from gleason_jax import Explainer, UsageError
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.tables import Row, columns, read_table

# At 1 µm/px.
_STRIP_PX, _PATCH_PX, _CORNER_PX = (256, 128), 768, (270, 301)
_BLUE_GLASS = np.array((228, 237, 245))


def _strip(row: Row) -> Image.Image:
    """From the middle of the row's square."""
    with open_slide(row.path(row.column(columns.SLIDE_FILE))) as slide:
        middle = (np.array([float(row["x"]), float(row["y"])]) + float(row["size"]) / 2) * slide.mpp
        corner = (middle - np.array(_STRIP_PX) / 2).round().astype(int)
        return Image.fromarray(read_squares(slide, 1, corner[None], _STRIP_PX[0])[0, : _STRIP_PX[1]])


def _placings(strip: Image.Image) -> dict[str, Image.Image]:
    (white := Image.new("RGB", (_PATCH_PX, _PATCH_PX), "white")).paste(strip, _CORNER_PX)
    return {
        "alone": strip,
        "on white glass": white,
        "on blue glass": Image.fromarray((np.asarray(white) * _BLUE_GLASS // 255).astype(np.uint8)),
        "turned 35 degrees": white.rotate(35, Image.Resampling.BICUBIC, fillcolor="white"),
    }


def _call(explainer: Explainer, patch: Image.Image) -> str:
    patch.save(file := io.BytesIO(), "PNG", compress_level=0)
    try:
        return explainer.explain(io.BytesIO(file.getvalue()), mpp=1).call
    except UsageError:
        return "refused"


def main(squares: Path, model: Path | None = None, per_label: int = 50) -> None:
    by_label = defaultdict(list)
    for row in read_table(squares, "label"):
        by_label[row["label"]].append(row)
    explainer, calls = Explainer(model), defaultdict[str, dict[str, Counter]](lambda: defaultdict(Counter))
    for label, rows in by_label.items():
        for row in random.Random(0).sample(rows, min(per_label, len(rows))):
            for placing, patch in _placings(_strip(row)).items():
                calls[placing][label][_call(explainer, patch)] += 1
    show({"model": explainer.model.label, "calls_by_placing_and_label": calls})


if __name__ == "__main__":
    typer.run(main)

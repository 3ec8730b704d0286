"""How much tumor `grade` finds beside glass, in strips of labelled tissue that lie alone on a slide.

    python -m experiments.starter_edges DATA/panda_unseen [--model DIR]

The strips are 60 of each label's squares, cut to each width. They lie anywhere on the grid of cells.
"""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
import typer

from experiments.starter_sheets import Square, panda_squares
from gleason_jax.api.grading import Grader
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, NON_TUMOR
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.slides.tiles import GLASS

# At 1 µm/px.
_WIDTHS_PX, _SPACING_PX = (128, 224), 640
_GRID = (6, 10)


def _strips_on_glass(squares: Sequence[Square], width: int) -> np.ndarray:
    random = np.random.default_rng(0)
    slide = np.full((*np.multiply(_GRID, _SPACING_PX), 3), GLASS, np.uint8)
    for place, number in zip(np.ndindex(_GRID), random.permutation(len(squares)), strict=False):
        strip = squares[number].pixels[:width]
        top, left = np.multiply(place, _SPACING_PX) + random.integers(0, CELL_UM, 2)
        slide[top : top + width, left : left + strip.shape[1]] = strip
    return slide


def main(mosaics: Path, model: Path | None = None) -> None:
    """Print the share of cells that are called tumor, by the strips' label and width."""
    grader, squares, shares = Grader(model), list(panda_squares(mosaics)), {}
    with tempfile.TemporaryDirectory() as scratch:
        slides = {}
        for label in sorted({one.label for one in squares}):
            for width in _WIDTHS_PX:
                slides[f"{CLASSES[label]}, {width} µm"] = path = Path(scratch) / f"{label:d}-{width}.tiff"
                pixels = _strips_on_glass([one for one in squares if one.label == label], width)
                tifffile.imwrite(path, pixels, tile=(256, 256))
        out = Path(scratch) / "results"
        for name, result in zip(slides, grader.grade(list(slides.values()), out, mpp=1).slides, strict=True):
            cells = Heatmap.load(out / str(result.heatmap)).cell_probabilities
            is_tumor = cell_classes(cells, grader.model.settings.thresholds) != NON_TUMOR
            shares[name] = {"cells": len(cells), "called_tumor": round(is_tumor.mean(), 3)}
    print(json.dumps(shares, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    typer.run(main)

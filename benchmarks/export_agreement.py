"""How far exported models, run by ONNX Runtime and by WSInfer itself, are from `grade` on one small slide.

    python -m benchmarks.export_agreement SLIDE [--model DIR]

Needs the `benchmarks` extra. WSInfer is run if it is installed. The slide is held in memory.
A biopsy takes about two minutes.
"""

import importlib.util
import io
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import openslide
import typer
from PIL import Image

import gleason_jax
from benchmarks.machine import show
from benchmarks.peers import onnx_runtime_peer
from gleason_jax.common.vocabulary import CELL_UM, NON_TUMOR
from gleason_jax.exports.onnx_file import onnx_model
from gleason_jax.exports.wsinfer import PATCH_CELLS, TILE_OVERLAP
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.inference.engine import Engine
from gleason_jax.models.classifier import Classifier
from gleason_jax.models.folder import STARTER, load_any_model
from gleason_jax.models.model import Model
from gleason_jax.pipeline.heatmaps import map_slides
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.tissue import find_tissue

_GLASS_ABOVE = 235


def main(slide: Path, model: Path = STARTER) -> None:
    loaded = load_any_model(model)
    show(_patches(slide, model, loaded) if isinstance(loaded, Classifier) else _cells(slide, model, loaded))


def _patches(slide: Path, folder: Path, classifier: Classifier) -> dict[str, object]:
    """Beside `predict`, on the patches about every third tissue cell, by how much of each is glass."""
    settings, explainer, gaps = classifier.settings, gleason_jax.Explainer(folder), defaultdict(list)
    with open_slide(slide) as opened:
        middles = (find_tissue(opened).cells[::3, ::-1] + 0.5) * CELL_UM / settings.mpp
        patches = read_squares(opened, settings.mpp, middles.astype(int) - settings.patch_px // 2, settings.patch_px)
    network = onnx_runtime_peer(onnx_model(classifier).SerializeToString(), 1, 1).network
    for patch in patches:
        Image.fromarray(patch).save(file := io.BytesIO(), "PNG")
        expected = explainer.explain(io.BytesIO(file.getvalue()), settings.mpp).probabilities[settings.classes[0]]
        kind = "mostly glass" if (patch.min(-1) > _GLASS_ABOVE).mean() > 0.5 else "mostly tissue"
        gaps[kind].append(float(network(patch[None])[0, 0]) - expected)
    return {
        kind: {"patches": len(some), "mean": np.abs(some).mean(), "bias": np.mean(some), "largest": np.abs(some).max()}
        for kind, some in gaps.items()
    }


def _cells(slide: Path, model: Path, loaded: Model) -> dict[str, object]:
    (mapped,) = map_slides(engine := Engine(loaded, precision="float32"), [SlideRequest(slide)])
    if not (mapped.heatmap and mapped.survey):
        raise typer.BadParameter(mapped.message)
    ours, image = mapped.heatmap, _whole_image(slide, loaded)
    figures = {"cells": len(ours.cell_probabilities), "tumor_cells": _is_tumor(ours.cell_probabilities, loaded).sum()}
    result: dict[str, object] = {name: int(count) for name, count in figures.items()}
    with tempfile.TemporaryDirectory() as scratch:
        for name, colors_of in (("onnx", None), ("onnx with --colors-of", slide)):
            gleason_jax.export(model, onnx=(path := Path(scratch, "m.onnx")), colors_of=colors_of)
            found = onnx_runtime_peer(path.read_bytes(), 1, 1).network(image[None])[0]
            others = {"cells_that_only_one_takes_for_tissue": int(((found[..., NON_TUMOR] < 1) != ours.mask).sum())}
            result[name] = _gap(found[ours.mask], ours.cell_probabilities, loaded) | others
        result["the network alone"] = _gap(_unprepared(engine, image)[ours.mask], ours.cell_probabilities, loaded)
        if importlib.util.find_spec("wsinfer"):
            result |= _wsinfer(model, loaded, slide, mapped.survey.mpp[0], ours, Path(scratch))
    return result


def _whole_image(slide: Path, model: Model) -> np.ndarray:
    """The slide at the model's pixel size, as it was scanned."""
    with open_slide(slide) as opened:
        width, height = (int(np.ceil(side / CELL_UM)) * model.settings.cell_px for side in opened.size_um)
        return read_squares(opened, model.settings.mpp, np.zeros((1, 2), int), max(width, height))[0, :height, :width]


def _unprepared(engine: Engine, image: np.ndarray) -> np.ndarray:
    """What an export would give without its steps for glass and tissue."""
    side = engine.model.settings.cell_px
    cells = image.reshape(len(image) // side, side, -1, side, 3).swapaxes(1, 2)
    found = np.empty((*cells.shape[:2], len(engine.model.settings.classes)))
    for chunk in engine.plan(np.ones(cells.shape[:2], bool)):
        pixels = cells[tuple(chunk.cells.clip(0, np.subtract(cells.shape[:2], 1)).T)]
        (found[tuple(chunk.cells[: chunk.graded].T)],) = engine.probabilities([chunk], [pixels])
    return found


def _wsinfer(folder: Path, model: Model, slide: Path, mpp: float, ours: Heatmap, scratch: Path) -> dict[str, object]:
    from benchmarks.wsinfer_peer import about_cells, wsinfer_run

    gleason_jax.export(folder, wsinfer=scratch / "cells", squares="cells")
    gleason_jax.export(folder, wsinfer=scratch / "tiles")
    cells = np.argwhere(ours.mask)
    _, at_ours = wsinfer_run(scratch / "cells", slide, patches=about_cells(cells, PATCH_CELLS * CELL_UM, mpp))
    boxes, at_own = wsinfer_run(scratch / "cells", slide, "--patch-overlap-ratio", str(1 - 1 / PATCH_CELLS))
    middles = ((boxes[:, :2] + boxes[:, 2:] / 2)[:, ::-1] * mpp // CELL_UM).astype(int)
    expected = ours.probabilities[tuple(middles.T)]
    is_graded = ~np.isnan(expected[:, 0])
    tumor_px = (cells[_is_tumor(ours.cell_probabilities, model), ::-1] + 0.5) * CELL_UM / mpp
    # WSInfer reads level 0, and grade the nearest level of the pyramid, which was compressed apart.
    with openslide.OpenSlide(slide) as opened:
        level_0 = opened.read_region((0, 0), 0, opened.dimensions).convert("RGB")
    same_pixels = gleason_jax.grade(level_0, mpp=mpp, model=folder, precision="float32").slides[0].probabilities
    assert same_pixels is not None
    in_both = ~np.isnan((same_pixels := same_pixels[ours.mask])[:, 0])
    return {
        "grade on level 0": _gap(same_pixels[in_both], ours.cell_probabilities[in_both], model),
        "wsinfer cells, at our cells, against grade on level 0": _gap(at_ours[in_both], same_pixels[in_both], model),
        "wsinfer cells, at our cells": _gap(at_ours, ours.cell_probabilities, model),
        "wsinfer cells, at its own patches": _gap(at_own[is_graded], expected[is_graded], model),
        **{
            f"wsinfer tiles, overlap {overlap}": _coverage(
                *wsinfer_run(scratch / "tiles", slide, "--patch-overlap-ratio", str(overlap)), tumor_px, model
            )
            for overlap in (0, TILE_OVERLAP)
        },
    }


def _coverage(tiles: np.ndarray, probabilities: np.ndarray, tumor_px: np.ndarray, model: Model) -> dict[str, int]:
    """How many of the tumor cells, given by their middles, lie in a tile, and in one that is called tumor."""
    offsets, is_tumor = tumor_px[:, None] - tiles[:, :2], _is_tumor(probabilities, model)
    holds = ((offsets >= 0) & (offsets < tiles[:, 2:])).all(-1)
    return {
        "tiles": len(tiles),
        "tumor_tiles": int(is_tumor.sum()),
        "tumor_cells_in_a_tile": int(holds.any(1).sum()),
        "tumor_cells_in_a_tumor_tile": int(holds[:, is_tumor].any(1).sum()),
    }


def _is_tumor(probabilities: np.ndarray, model: Model) -> np.ndarray:
    return cell_classes(probabilities, model.settings.thresholds) != NON_TUMOR


def _gap(found: np.ndarray, expected: np.ndarray, model: Model) -> dict[str, float]:
    """Of `[cells, classes]`. A cell's difference is that of the class that differs most."""
    differences, thresholds = np.abs(found - expected).max(1), model.settings.thresholds
    return {
        "cells": len(found),
        "median_difference": round(float(np.median(differences)), 4),
        "mean_difference": round(float(differences.mean()), 4),
        "largest_difference": round(float(differences.max()), 4),
        "same_class": int((cell_classes(found, thresholds) == cell_classes(expected, thresholds)).sum()),
        "tumor_cells_missed": int((_is_tumor(expected, model) & ~_is_tumor(found, model)).sum()),
    }


if __name__ == "__main__":
    typer.run(main)

"""A model folder for WSInfer and for QuPath's WSInfer extension.

Both cut a slide into patches, scale their levels to 0..1, apply a softmax to the network's one row of outputs, and
color the whole patch by it. A cell's probabilities depend on the tissue around it, so a patch is several cells wide.
"""

import json
from pathlib import Path

import numpy as np
from onnx import ModelProto

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import replacing, write_json
from gleason_jax.common.vocabulary import CELL_UM, NON_TUMOR, Squares
from gleason_jax.exports.cells import cell_probabilities, middle_probabilities
from gleason_jax.exports.graph import Graph, Tensor
from gleason_jax.exports.onnx_file import check_size, describe
from gleason_jax.exports.patches import patch_probabilities
from gleason_jax.exports.preparation import SlideColors
from gleason_jax.models.classifier import Classifier
from gleason_jax.models.model import Model

CONFIG_FILE, NETWORK_FILE = "config.json", "torchscript_model.pt"
# With fewer, the middle cell's class often differs from `grade`'s. More cost time and gain little.
PATCH_CELLS = 5
TILE_OVERLAP = 0.6
_FACTS = "gleason_jax"


def patch_px(model: Model | Classifier) -> int:
    """The side of the patches that WSInfer is told to cut."""
    return model.settings.patch_px if isinstance(model, Classifier) else PATCH_CELLS * model.settings.cell_px


def patch_model(model: Model | Classifier, squares: Squares, colors: SlideColors | None = None) -> ModelProto:
    """From float32 `[n, 3, side, side]` in 0..1 to the logarithms of probabilities `[n, classes]`."""
    check_size(model)
    graph = Graph(("n", 3, side := patch_px(model), side), np.float32)
    pixels, size = (255 * graph.pixels).then("Round"), graph.tensor([side] * 2)
    if isinstance(model, Classifier):
        found = patch_probabilities(model, pixels, size, colors)
    elif squares == "cells":
        found = middle_probabilities(model, pixels, PATCH_CELLS, colors)
    else:
        found = _most_suspicious(cell_probabilities(model, pixels, size, colors))
    logits = found.then("Max", 1e-30).then("Log").reshape(0, -1)
    return graph.model(logits, "logits", ("n", len(model.settings.classes)))


def config(model: Model | Classifier, squares: Squares, colors: SlideColors | None = None) -> dict[str, object]:
    """The contents of `config.json`. Its last entry is ours, and both programs pass over it."""
    settings, side = model.settings, patch_px(model)
    return {
        "spec_version": "1.0",
        "architecture": "densenet" if isinstance(model, Classifier) else model.settings.network,
        "num_classes": len(settings.classes),
        "class_names": list(settings.classes),
        "patch_size_pixels": side,
        "spacing_um_px": settings.mpp,
        "transform": [{"name": "Resize", "arguments": {"size": side}}, {"name": "ToTensor"}],
        _FACTS: describe(model, colors) | {"squares": explain_squares(model, squares)},
    }


def explain_squares(model: Model | Classifier, squares: Squares) -> str:
    """What a square of the other program's heatmap means, and how that program must be run."""
    side_um = f"{patch_px(model) * model.settings.mpp:g} µm"
    if isinstance(model, Classifier):
        return f"Each {side_um} square shows the probabilities of its tissue."
    if squares == "tiles":
        return (
            f"Each {side_um} square shows the {CELL_UM} µm cell in it that is likeliest to be tumor. WSInfer skips a "
            f"square whose middle is glass, so on thin cores give it --patch-overlap-ratio {TILE_OVERLAP}."
        )
    return (
        f"Each {side_um} patch is judged only by the {CELL_UM} µm cell in its middle, so the patches must overlap or "
        f"most of the tissue goes unseen. Give WSInfer --patch-overlap-ratio {1 - 1 / PATCH_CELLS:g}. In QuPath, "
        f"create {CELL_UM} µm tiles and select them before you run the model."
    )


def write_wsinfer(model: Model | Classifier, folder: Path, squares: Squares, colors: SlideColors | None = None) -> None:
    """Writes the network and its config. It replaces an earlier export, but no model from elsewhere."""
    if not _is_ours(folder) and (found := [name for name in (CONFIG_FILE, NETWORK_FILE) if (folder / name).exists()]):
        raise UsageError(f"{folder / found[0]} was not written by gleason-jax and would be lost. Choose a new folder.")
    from gleason_jax.exports.torchscript import write_torchscript

    settings = config(model, squares, colors)
    with replacing(folder / NETWORK_FILE) as scratch:
        write_torchscript(patch_model(model, squares, colors), scratch, {CONFIG_FILE: json.dumps(settings)})
        write_json(folder / CONFIG_FILE, settings)


def _is_ours(folder: Path) -> bool:
    try:
        return _FACTS in json.loads((folder / CONFIG_FILE).read_bytes())
    except (OSError, TypeError, ValueError):
        return False


def _most_suspicious(probabilities: Tensor) -> Tensor:
    """Each image's cell that is least likely to be non-tumor. A mean would hide a small focus."""
    benign = probabilities.part(NON_TUMOR, NON_TUMOR + 1, 1)
    is_chosen = benign <= benign.min(2, 3)
    return (probabilities * is_chosen).sum(2, 3) / is_chosen.sum(2, 3)

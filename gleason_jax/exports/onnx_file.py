"""A model as one ONNX file, which takes images of any size."""

import json
from pathlib import Path

from onnx import ModelProto

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import replacing
from gleason_jax.common.vocabulary import CELL_UM, NOT_A_DEVICE
from gleason_jax.exports.cells import cell_probabilities, context_of
from gleason_jax.exports.graph import Graph, Tensor
from gleason_jax.exports.patches import patch_probabilities
from gleason_jax.exports.preparation import SlideColors
from gleason_jax.models.classifier import Classifier
from gleason_jax.models.model import Model

FORMAT_VERSION = 1
# The format holds 2 GiB.
MAX_WEIGHTS = 500_000_000


def onnx_model(model: Model | Classifier, colors: SlideColors | None = None) -> ModelProto:
    """From uint8 `[n, height, width, 3]` to probabilities `[n, rows, columns, classes]`, or a classifier's `[n, 2]`."""
    check_size(model)
    graph = Graph(("n", "height", "width", 3))
    pixels, size, facts = as_image(graph.pixels), graph.pixels.then("Shape", start=1, end=3), describe(model, colors)
    if isinstance(model, Classifier):
        found = patch_probabilities(model, pixels, size, colors).reshape(0, -1)
        return graph.model(found, "probabilities", ("n", 2), facts)
    found = cell_probabilities(model, pixels, size, colors).transpose(0, 2, 3, 1)
    return graph.model(found, "probabilities", ("n", "rows", "columns", len(model.settings.classes)), facts)


def write_onnx(model: Model | Classifier, path: Path, colors: SlideColors | None = None) -> None:
    """Writes `onnx_model`. The file appears whole."""
    content = onnx_model(model, colors).SerializeToString()
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def as_image(pixels: Tensor) -> Tensor:
    """From uint8 `[n, height, width, 3]` to the layout and type that graphs work in."""
    return pixels.transpose(0, 3, 1, 2).as_float()


def check_size(model: Model | Classifier) -> None:
    """Raises `UsageError` for a model that no ONNX graph can hold."""
    members = [model.weights] if isinstance(model, Classifier) else model.members
    if (count := sum(array.size for member in members for array in member.values())) > MAX_WEIGHTS:
        raise UsageError(f"The model has {count:,} weights, and an export holds {MAX_WEIGHTS:,} at most.")


def describe(model: Model | Classifier, colors: SlideColors | None) -> dict[str, str]:
    """What travels with an export. It names no slide that the model was trained on."""
    settings = model.settings
    facts = {
        "format_version": str(FORMAT_VERSION),
        "model": model.label,
        "notice": f"{settings.notice} {NOT_A_DEVICE}".strip(),
        "licence": settings.licence,
        "classes": json.dumps(settings.classes),
        "mpp": str(settings.mpp),
        "colors": json.dumps(vars(colors)) if colors else "estimated from each image",
    }
    if isinstance(model, Classifier):
        return facts | {"patch_px": str(model.settings.patch_px)}
    return facts | {
        "cell_um": str(CELL_UM),
        "cell_px": str(model.settings.cell_px),
        "context": context_of(model.settings),
        "thresholds": json.dumps(model.settings.model_dump()["thresholds"]),
    }

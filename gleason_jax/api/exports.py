"""Taking a model to other programs."""

from pathlib import Path

from gleason_jax.api.arguments import AnyPath, as_locations, check_choice
from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.vocabulary import Squares
from gleason_jax.exports.onnx_file import write_onnx
from gleason_jax.exports.preparation import SlideColors
from gleason_jax.exports.wsinfer import explain_squares, write_wsinfer
from gleason_jax.models.classifier import Classifier
from gleason_jax.models.folder import STARTER, load_any_model
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.requests import collect_requests
from gleason_jax.slides.tissue import find_tissue


def export(
    model: AnyPath | None = None,
    *,
    onnx: AnyPath | None = None,
    wsinfer: AnyPath | None = None,
    squares: Squares = "tiles",
    colors_of: AnyPath | None = None,
    mpp: float | None = None,
) -> tuple[str, ...]:
    """Writes a model as the ONNX file `onnx`, the WSInfer folder `wsinfer`, or both. The options are the command's.

    It returns what a user of those files must know, a sentence or two at a time.
    """
    if onnx is None and wsinfer is None:
        raise UsageError("Say what to write: --onnx FILE, --wsinfer DIR, or both.")
    check_choice("kind of squares", squares, Squares)
    if onnx is not None and Path(onnx).exists() and (Path(onnx).suffix.lower() != ".onnx" or Path(onnx).is_dir()):
        raise UsageError(f"{onnx} exists and is not an .onnx file. Choose another name.")
    loaded = load_any_model(STARTER if model is None else Path(model))
    if not (settings := loaded.settings).trained:
        raise UsageError(f"The model in {model} has random weights, so its answers would mean nothing.")
    colors, remarks = None if colors_of is None else _colors_of(colors_of, mpp), []
    if wsinfer is not None:
        write_wsinfer(loaded, Path(wsinfer), squares, colors)
        remarks.append(explain_squares(loaded, squares))
    if onnx is not None:
        write_onnx(loaded, Path(onnx), colors)
        remarks.append(f"The ONNX file takes uint8 RGB [n, height, width, 3] at {settings.mpp:g} µm/px.")
    if isinstance(loaded, Classifier):
        remarks.append("On a patch that is mostly glass, the export can be far from predict.")
    if settings.stain_target and not colors:
        remarks.append(
            "This model normalizes the stain. The export measures it on each image, where grade measures it on the "
            "whole slide. For small images, name a typical slide with --colors-of."
        )
    return tuple(filter(None, (*remarks, settings.licence and f"Licence: {settings.licence}.", settings.notice)))


def _colors_of(slide: AnyPath, mpp: float | None) -> SlideColors:
    request, *others = collect_requests(as_locations(slide), mpp)
    if others:
        raise UsageError(f"--colors-of takes one slide, and there are {1 + len(others)}.")
    try:
        with open_slide(request.path, request.fallback_mpp, request.mpp) as opened:
            tissue = find_tissue(opened)
    except SlideError as error:
        raise UsageError(f"{request.path}: {error}") from error
    if tissue.is_other_stain or not tissue.mask.any():
        raise UsageError(f"{request.path} has no H&E-stained tissue to take colors from.")
    return SlideColors(tuple(tissue.glass_color.tolist()), tissue.stain_density)

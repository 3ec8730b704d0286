"""What an exported patch classifier computes. Like `predict`, it keeps a patch's bare glass from the network."""

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.exports.densenet import densenet_logits
from gleason_jax.exports.graph import Tensor, joined
from gleason_jax.exports.preparation import SlideColors, has_he_hues, in_whole_cells, prepare
from gleason_jax.models.classifier import Classifier
from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.slides.tiles import GLASS

_MASK_MPP = 4
# In the mask's pixels: half the widest gap that belongs to the tissue, the rim that is part glass, and half a sliver.
_CLEFT_REACH, _RIM, _SLIVER_REACH = 8, 2, 10
# A lumen has tissue within this many of them on all four sides.
_LUMEN_REACH = 100
# Glass is covered with the tissue that lies this many of the mask's pixels away, in turn. Mirroring, as `predict`
# does it, takes a distance transform, which ONNX lacks.
_COPY_DISTANCES = (16, 16, 32, 64, 128)


def patch_probabilities(classifier: Classifier, pixels: Tensor, size: Tensor, colors: SlideColors | None) -> Tensor:
    """`[n, 2, 1, 1]`, from the mean logit over each patch's tissue."""
    mpp = classifier.settings.mpp
    cell_px, step = round(CELL_UM / mpp), round(_MASK_MPP / mpp)
    pixels = prepare(in_whole_cells(pixels, size, cell_px)[0], cell_px, None, colors).pixels
    pixels = pixels.then("Slice", [0, 0], size / [STRIDE] * [STRIDE], [2, 3])
    is_stained = has_he_hues(GLASS - pixels.block_mean(step)).sum_around(1) > 4
    is_tissue = _with_lumens(_eroded(is_stained.max_around(_CLEFT_REACH), _CLEFT_REACH))
    # A sliver keeps its glass. It may be the wall of a wide benign gland, whose copies look like small glands.
    is_kept = _eroded(is_tissue, _SLIVER_REACH).max(2, 3).choose(_eroded(is_tissue, _RIM), 1)
    logits = densenet_logits(classifier.weights, _covered(pixels, is_kept, step))
    # A patch without any tissue is judged as a whole.
    shares = is_tissue.block_mean(STRIDE // step) + 1e-6
    first = ((logits * shares).sum(2, 3) / shares.sum(2, 3)).then("Sigmoid")
    return joined([first, 1 - first], 1)


def _eroded(is_set: Tensor, reach: int) -> Tensor:
    return ~(~is_set).max_around(reach)


def _with_lumens(is_tissue: Tensor) -> Tensor:
    reach, sides = _LUMEN_REACH, []
    for axis, other, kernel in ((2, 3, [reach + 1, 1]), (3, 2, [1, reach + 1])):
        seen = is_tissue.framed(reach, 0).part(reach, -reach, other).then("MaxPool", kernel_shape=kernel)
        sides.append(seen.part(0, -reach, axis) & seen.part(reach, None, axis))
    return sides[0] & sides[1]


def _covered(pixels: Tensor, is_kept: Tensor, step: int) -> Tensor:
    """Fills what is not kept with copies of what is. A place of `is_kept` is `step` pixels wide."""
    for distance in _COPY_DISTANCES:
        for axis, offset in ((2, distance), (2, -distance), (3, distance), (3, -distance)):
            is_filled = _shifted(is_kept, axis, offset) & ~is_kept
            pixels = is_filled.enlarged(step).choose(_shifted(pixels, axis, offset * step), pixels)
            is_kept += is_filled
    return pixels


def _shifted(x: Tensor, axis: int, offset: int) -> Tensor:
    """Moved along an axis, with zeros where nothing arrives."""
    pads = [0] * 8
    pads[axis + 4 * (offset < 0)] = abs(offset)
    return x.then("Pad", pads).part(*((0, -offset) if offset > 0 else (-offset, None)), axis)

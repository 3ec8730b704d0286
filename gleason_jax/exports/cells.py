"""What an exported Gleason model computes, from pixels as they were scanned to probabilities."""

from gleason_jax.common.vocabulary import CLASSES, NON_TUMOR, WINDOW_CELLS, Context
from gleason_jax.exports.graph import Tensor, by_channel, joined
from gleason_jax.exports.preparation import Prepared, SlideColors, in_whole_cells, prepare
from gleason_jax.exports.vit import encoder_logits
from gleason_jax.exports.xception import TissueMask, xception_logits
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.vit.architecture import EncoderArchitecture
from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.slides.tiles import GLASS

_ON_GLASS = by_channel([number == NON_TUMOR for number in range(len(CLASSES))])


def cell_probabilities(model: Model, pixels: Tensor, size: Tensor, colors: SlideColors | None) -> Tensor:
    """`[n, classes, rows, columns]` for `pixels` of this `size`. A cell without tissue is non-tumor with certainty."""
    settings = model.settings
    pixels, size = in_whole_cells(pixels, size, settings.cell_px)
    prepared = prepare(pixels, settings.cell_px, settings.stain_target, colors)
    return _probabilities(_cell_logits(model, prepared, size), prepared.tissue)


def middle_probabilities(model: Model, pixels: Tensor, side_cells: int, colors: SlideColors | None) -> Tensor:
    """`[n, classes, 1, 1]`: the middle of `cell_probabilities`, for squares with an odd number of cells a side."""
    settings, middle, side_px = model.settings, side_cells // 2, side_cells * model.settings.cell_px
    if context_of(settings) == "tissue":
        everywhere = cell_probabilities(model, pixels, pixels.graph.tensor([side_px] * 2), colors)
        return everywhere.part(middle, middle + 1, 2, 3)
    prepared, seen_px = prepare(pixels, settings.cell_px, settings.stain_target, colors), window_px(settings)
    window = prepared.pixels.part((side_px - seen_px) // 2, (side_px + seen_px) // 2, 2, 3)
    return _probabilities(window_logits(model, window), prepared.tissue.part(middle, middle + 1, 2, 3))


def context_of(settings: ModelSettings) -> Context:
    """A vision transformer sees only its view, which is a window."""
    return settings.context if settings.network == "xception" else "window"


def window_px(settings: ModelSettings) -> int:
    """The side of the square about a cell that a model sees in the `window` context."""
    architecture = settings.architecture
    return architecture.view_px if isinstance(architecture, EncoderArchitecture) else WINDOW_CELLS * settings.cell_px


def window_logits(model: Model, windows: Tensor) -> Tensor:
    """`[n, classes, 1, 1]`: the members' mean for the cell in the middle of each window."""
    if isinstance(architecture := model.settings.architecture, EncoderArchitecture):
        return _mean([encoder_logits(architecture, member, windows) for member in model.members])
    side, cell_px = window_px(model.settings), model.settings.cell_px
    logits = dense_logits(model, windows, windows.graph.tensor([side] * 2))
    return logits.part((side - cell_px) // 2 // STRIDE, (side + cell_px) // 2 // STRIDE, 2, 3).mean(2, 3)


def dense_logits(model: Model, pixels: Tensor, size: Tensor, tissue: TissueMask | None = None) -> Tensor:
    """`[n, classes, h / 32, w / 32]`: the mean of an ensemble of Xceptions."""
    return _mean([xception_logits(model.settings.xception, one, pixels, size, tissue) for one in model.members])


def _mean(members: list[Tensor]) -> Tensor:
    first, *others = members
    return sum(others, first) / len(members) if others else first


def _cell_logits(model: Model, prepared: Prepared, size: Tensor) -> Tensor:
    cell_px = model.settings.cell_px
    if context_of(model.settings) == "tissue":
        tissue = TissueMask(prepared.tissue, cell_px)
        return dense_logits(model, prepared.pixels, size, tissue).block_mean(cell_px // STRIDE)
    logits = window_logits(model, _windows(prepared.pixels, size, cell_px, window_px(model.settings)))
    return logits.then("Reshape", joined([[-1], size / [cell_px], [len(CLASSES)]], 0)).transpose(0, 3, 1, 2)


def _probabilities(logits: Tensor, tissue: Tensor) -> Tensor:
    return tissue.choose(logits.then("Softmax", axis=1), _ON_GLASS)


def _windows(pixels: Tensor, size: Tensor, cell_px: int, side_px: int) -> Tensor:
    """`[n × rows × columns, 3, side_px, side_px]`: the square about each cell. Beyond the image lies glass."""
    graph, windows = pixels.graph, pixels.framed((side_px - cell_px) // 2, GLASS)
    zero, step = (graph.tensor([value]).reshape() for value in (0, cell_px))
    for axis in (1, 0):
        starts = graph.node("Range", zero, size.part(axis, axis + 1, 0).reshape(), step)
        windows = windows.then("Gather", starts.reshape(-1, 1) + list(range(side_px)), axis=2 + axis)
    return windows.transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3, side_px, side_px)

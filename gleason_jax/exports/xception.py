"""Xception's operations as ONNX nodes, with batch norm folded."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from onnx import numpy_helper

from gleason_jax.exports.graph import Tensor
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture, Layer
from gleason_jax.networks.xception.forward import INPUT_SCALE, POOL_PADDING, WHITE, LayerSteps, forward, padding
from gleason_jax.networks.xception.weights import fold_batch_norm


class TissueMask:
    """Holds activations at zero outside the `cells` `[n, 1, rows, columns]`, at any stride."""

    def __init__(self, cells: Tensor, cell_px: int) -> None:
        self.at_stride = functools.cache(lambda stride: cells.enlarged(cell_px // stride))


def xception_logits(
    architecture: Architecture, weights: Weights, pixels: Tensor, size: Tensor, tissue: TissueMask | None = None
) -> Tensor:
    """`[n, classes, h / 32, w / 32]`, which means nothing outside `tissue`. `size` is the pixels' height and width."""
    operations = _Operations(fold_batch_norm(architecture, weights), size, tissue)
    return forward(operations, architecture.modules, _Map((WHITE - pixels) * INPUT_SCALE, 1)).values


@dataclass(frozen=True)
class _Map:
    values: Tensor
    stride: int


@dataclass
class _Operations(LayerSteps[_Map]):
    weights: dict[str, dict[str, np.ndarray]]
    size: Tensor
    tissue: TissueMask | None

    def relu(self, x: _Map) -> _Map:
        return replace(x, values=x.values.then("Relu"))

    def depthwise(self, x: _Map, layer: Layer) -> _Map:
        kernel, pads = self.weights[layer.name]["depthwise"].transpose(2, 0, 1)[:, None], padding(layer.kernel, 1)
        return replace(x, values=self._masked(x).then("Conv", kernel, group=layer.inputs, pads=_on_both_axes(pads)))

    def convolve(self, x: _Map, layer: Layer, size: int) -> _Map:
        arrays, pads = self.weights[layer.name], _on_both_axes(padding(size, layer.stride))
        values, kernel = self._masked(x) if size > 1 else x.values, arrays["kernel"].transpose(3, 2, 0, 1)
        convolved = values.then("Conv", kernel, arrays["bias"], strides=[layer.stride] * 2, pads=pads)
        return _Map(convolved, x.stride * layer.stride)

    def pool(self, x: _Map) -> _Map:
        # ONNX pads pools with minus infinity. A Pad node would cost a pass over the largest tensors, so zero is put in
        # afterwards, as a floor under the last row and column.
        pooled = self._masked(x).then("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=_on_both_axes(POOL_PADDING))
        lowest = numpy_helper.from_array(np.array([-1e30], np.float32))
        floor = (self.size / [2 * x.stride] - [1]).then("ConstantOfShape", value=lowest).then("Pad", [0, 0, 1, 1])
        return _Map(pooled.then("Max", floor), 2 * x.stride)

    def add(self, x: _Map, y: _Map) -> _Map:
        return replace(x, values=x.values + y.values)

    def _masked(self, x: _Map) -> Tensor:
        """Only a step that looks at other places can carry something into the tissue."""
        return x.values * self.tissue.at_stride(x.stride) if self.tissue else x.values


def _on_both_axes(pads: tuple[int, int]) -> list[int]:
    return [pads[0], pads[0], pads[1], pads[1]]

"""A member network as an ONNX graph with batch norm folded, for the peers."""

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from gleason_jax.common.vocabulary import WINDOW_CELLS
from gleason_jax.models.model import ModelSettings
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import STRIDE, Layer
from gleason_jax.networks.xception.forward import INPUT_SCALE, POOL_PADDING, WHITE, LayerSteps, forward, padding
from gleason_jax.networks.xception.weights import fold_batch_norm


def window_graph(settings: ModelSettings, weights: Weights, batch: int) -> bytes:
    """From uint8 `pixels` `[batch, window, window, 3]` to the central cell's `logits` `[batch, classes]`."""
    window_px = WINDOW_CELLS * settings.cell_px
    graph, x = _network(settings, weights, window_px)
    first, last = ((window_px + side * settings.cell_px) // 2 // STRIDE for side in (-1, 1))
    x = graph.node("Slice", x, np.array([first] * 2), np.array([last] * 2), np.array([2, 3]))
    graph.nodes.append(helper.make_node("ReduceMean", [x], ["logits"], axes=[2, 3], keepdims=0))
    return graph.serialized((batch, window_px, window_px, 3), (batch, len(settings.classes)))


def dense_graph(settings: ModelSettings, weights: Weights, cells: int) -> bytes:
    """From a square of `cells` × `cells`, as a batch of one, to `logits` `[1, classes, cells, cells]`."""
    side_px, pooled = cells * settings.cell_px, [settings.cell_px // STRIDE] * 2
    graph, x = _network(settings, weights, side_px)
    graph.nodes.append(helper.make_node("AveragePool", [x], ["logits"], kernel_shape=pooled, strides=pooled))
    return graph.serialized((1, side_px, side_px, 3), (1, len(settings.classes), cells, cells))


def _network(settings: ModelSettings, weights: Weights, side_px: int) -> tuple["_GraphOperations", str]:
    graph = _GraphOperations(fold_batch_norm(settings.architecture, weights), side_px)
    x = graph.node("Cast", graph.node("Transpose", "pixels", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = graph.node("Mul", graph.node("Sub", np.float32(WHITE), x), np.float32(INPUT_SCALE))
    return graph, forward(graph, settings.architecture.modules, x)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: object) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], None, None, None, None, **attributes))
        return output

    def _constant(self, value: np.ndarray | np.generic) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def serialized(self, pixels: tuple[int, ...], logits: tuple[int, ...]) -> bytes:
        inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, pixels)]
        outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, logits)]
        built = helper.make_graph(self.nodes, "network", inputs, outputs, self.constants)
        return helper.make_model(built, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


class _GraphOperations(Graph, LayerSteps[str]):
    def __init__(self, weights: dict[str, dict[str, np.ndarray]], window_px: int) -> None:
        super().__init__()
        self.weights = weights
        # The side of the next pool's input.
        self.side_px = window_px // 2

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def depthwise(self, x: str, layer: Layer) -> str:
        kernel = self.weights[layer.name]["depthwise"].transpose(2, 0, 1)[:, None]
        return self.node("Conv", x, kernel, group=layer.inputs, pads=_pads(padding(layer.kernel, 1)))

    def convolve(self, x: str, layer: Layer, size: int) -> str:
        arrays = self.weights[layer.name]
        kernel, pads = arrays["kernel"].transpose(3, 2, 0, 1), _pads(padding(size, layer.stride))
        return self.node("Conv", x, kernel, arrays["bias"], strides=[layer.stride] * 2, pads=pads)

    def pool(self, x: str) -> str:
        # ONNX pads pools with minus infinity. A Pad node would cost the peers a pass over the largest
        # tensors, so zero is put in afterwards, as a floor under the last row and column.
        pooled = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=_pads(POOL_PADDING))
        self.side_px //= 2
        floor = np.zeros((1, 1, self.side_px, self.side_px), np.float32)
        floor[..., :-1, :-1] = -1e30
        return self.node("Max", pooled, floor)

    def add(self, x: str, y: str) -> str:
        return self.node("Add", x, y)


def _pads(pads: tuple[int, int]) -> list[int]:
    return [pads[0], pads[0], pads[1], pads[1]]

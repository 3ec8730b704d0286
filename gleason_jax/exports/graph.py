"""Building an ONNX graph with Python's operators. Images are float32 `[n, channels, height, width]`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gleason_jax.common.installation import VERSION

# From 2022, so that older runtimes read the file too.
_OPSET, _IR_VERSION = 17, 8
_END = np.iinfo(np.int64).max

# An axis is a length, or a name if it is free.
Shape = Sequence[int | str]


class Graph:
    """A graph with one input, `pixels`, to which `Tensor`s add their nodes."""

    def __init__(self, shape: Shape, dtype: type = np.uint8) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._input = helper.make_tensor_value_info("pixels", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        self.pixels = Tensor(self, "pixels")

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """An input is a tensor, a constant, or `None` where an optional one is left out."""
        names = ["" if one is None else self.tensor(one).name for one in inputs]
        self._nodes.append(helper.make_node(kind, names, [name := f"{kind}_{len(self._nodes)}"], **attributes))
        return Tensor(self, name)

    def tensor(self, value: Any) -> "Tensor":
        """A list of integers becomes int64, and any other constant float32."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
        self._constants.append(numpy_helper.from_array(array, name := f"constant_{len(self._constants)}"))
        return Tensor(self, name)

    def model(self, output: "Tensor", name: str, shape: Shape, facts: Mapping[str, str] | None = None) -> ModelProto:
        """The graph with `output` as its one output. `facts` become the file's metadata."""
        nodes = [*self._nodes, helper.make_node("Identity", [output.name], [name])]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        used = {name for node in nodes for name in node.input}
        constants = [one for one in self._constants if one.name in used]
        model = helper.make_model(
            helper.make_graph(nodes, "gleason-jax", [self._input], outputs, constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="gleason-jax",
            producer_version=VERSION,
        )
        helper.set_model_props(model, dict(facts or {}))
        return model


def _operator(kind: str, reflected: bool = False) -> Any:
    return lambda self, other: self.graph.node(kind, *((other, self) if reflected else (self, other)))


def _comparison(kind: str) -> Any:
    return lambda self, other: self.then(kind, other).as_float()


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Comparisons give 0.0 or 1.0, which `&`, `~` and `choose` take."""

    graph: Graph
    name: str

    # Makes NumPy leave `array * tensor` to this class.
    __array_ufunc__ = None
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = __and__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__ = _operator("MatMul")
    __lt__, __le__ = _comparison("Less"), _comparison("LessOrEqual")
    __gt__, __ge__ = _comparison("Greater"), _comparison("GreaterOrEqual")

    def __invert__(self) -> "Tensor":
        return 1 - self

    def __neg__(self) -> "Tensor":
        return self.then("Neg")

    def __abs__(self) -> "Tensor":
        return self.then("Abs")

    def then(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """The ONNX operator `kind`, with this as its first input."""
        return self.graph.node(kind, self, *inputs, **attributes)

    def as_float(self) -> "Tensor":
        return self.then("Cast", to=TensorProto.FLOAT)

    def choose(self, if_set: Any, otherwise: Any) -> "Tensor":
        return self * if_set + ~self * otherwise

    def part(self, start: int, stop: int | None, *axes: int) -> "Tensor":
        """`start:stop` along each of the axes."""
        return self.then("Slice", [start] * len(axes), [_END if stop is None else stop] * len(axes), list(axes))

    def transpose(self, *axes: int) -> "Tensor":
        return self.then("Transpose", perm=axes)

    def reshape(self, *shape: int) -> "Tensor":
        """A 0 keeps the length of that axis."""
        return self.then("Reshape", list(shape))

    # Reductions keep their axes.
    def sum(self, *axes: int) -> "Tensor":
        return self.then("ReduceSum", list(axes))

    def mean(self, *axes: int) -> "Tensor":
        return self.then("ReduceMean", axes=axes)

    def max(self, *axes: int) -> "Tensor":
        return self.then("ReduceMax", axes=axes)

    def min(self, *axes: int) -> "Tensor":
        return -(-self).max(*axes)

    def block_mean(self, side: int) -> "Tensor":
        return self.then("AveragePool", kernel_shape=[side] * 2, strides=[side] * 2)

    def block_max(self, side: int) -> "Tensor":
        return self.then("MaxPool", kernel_shape=[side] * 2, strides=[side] * 2)

    def sum_around(self, reach: int) -> "Tensor":
        """For a map with one channel: the sum over the square that goes `reach` places each way."""
        return self.then("Conv", np.ones((1, 1, 2 * reach + 1, 2 * reach + 1)), pads=[reach] * 4)

    def max_around(self, reach: int) -> "Tensor":
        return self.then("MaxPool", kernel_shape=[2 * reach + 1] * 2, pads=[reach] * 4)

    def enlarged(self, factor: int) -> "Tensor":
        """Each place repeated `factor` times down and across."""
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.then("Resize", None, np.array([1, 1, factor, factor]), **nearest)

    def framed(self, margin: int, fill: float) -> "Tensor":
        return self.then("Pad", [0, 0, margin, margin] * 2, fill)


def joined(parts: Sequence[Any], axis: int) -> Tensor:
    """Tensors and constants, concatenated."""
    graph = next(part.graph for part in parts if isinstance(part, Tensor))
    return graph.node("Concat", *parts, axis=axis)


def by_channel(values: Any) -> np.ndarray:
    """One value for each channel, shaped to go with an image."""
    return np.reshape(values, (1, -1, 1, 1))

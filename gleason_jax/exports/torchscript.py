"""An exported graph as TorchScript, which is all that WSInfer and QuPath's extension load.

The ONNX nodes are run as PyTorch's operations and traced, so nothing about a network is written a second time.
"""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto, helper, numpy_helper

from gleason_jax.common.extras import needing_extra

with needing_extra("wsinfer", "A model folder for WSInfer"):
    import torch
    from torch.nn import functional


def write_torchscript(model: ModelProto, path: Path, extra_files: Mapping[str, str]) -> None:
    """The model's input must be float32, with every axis fixed but the first."""
    _, *sides = (axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim)
    # PyTorch has deprecated TorchScript, and says so at every call.
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        traced = torch.jit.trace(_Module(model).eval(), torch.ones(2, *sides), check_trace=False)
        torch.jit.save(traced, path, dict(extra_files))


class _Module(torch.nn.Module):
    """What does not depend on the pixels is computed ahead, and kept in parameters, which move to any device."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__()
        self.nodes: list[NodeProto] = []
        known = {one.name: torch.tensor(numpy_helper.to_array(one)) for one in model.graph.initializer}
        for node in model.graph.node:
            if all(name in known for name in node.input):
                known[node.output[0]] = _run(node, known)
            else:
                self.nodes.append(node)
        # Shapes, axes, scales and fills are plain numbers to PyTorch.
        self.numbers = {name: known[name] for node in self.nodes for name in _number_inputs(node) if name}
        used = {name for node in self.nodes for name in node.input} & known.keys() - self.numbers.keys()
        self.arrays = torch.nn.ParameterDict({name: torch.nn.Parameter(known[name], False) for name in sorted(used)})

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        values = {"pixels": pixels, **self.numbers, **dict(self.arrays.items())}
        for node in self.nodes:
            values[node.output[0]] = _run(node, values)
        return values[self.nodes[-1].output[0]]


def _number_inputs(node: NodeProto) -> Sequence[str]:
    if node.op_type in ("ConstantOfShape", "Range"):
        return node.input
    return node.input[1:] if node.op_type in ("Pad", "ReduceSum", "Reshape", "Resize", "Slice") else ()


def _run(node: NodeProto, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
    numbers = _number_inputs(node)
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        inputs = [values[name].tolist() if name in numbers else values[name] for name in node.input if name]
    return _OPERATIONS[node.op_type](*inputs, **{one.name: helper.get_attribute_value(one) for one in node.attribute})


def _pad(x: torch.Tensor, pads: Sequence[int], fill: float = 0.0) -> torch.Tensor:
    """ONNX lists all starts and then all ends. PyTorch takes pairs, from the last axis on."""
    axes = len(pads) // 2
    return functional.pad(x, [pads[axis + end] for axis in reversed(range(axes)) for end in (0, axes)], value=fill)


def _convolve(
    x: torch.Tensor, *weights: torch.Tensor, pads: Sequence[int] = (0,) * 4, strides: Any = 1, group: int = 1
) -> torch.Tensor:
    x = x if pads[2] == pads[0] else _pad(x, [0, 0, pads[2] - pads[0], pads[3] - pads[1]])
    return functional.conv2d(x, *weights, stride=strides, padding=pads[:2], groups=group)


def _max_pool(x: torch.Tensor, kernel_shape: Any, strides: Any = 1, pads: Sequence[int] = (0,) * 4) -> torch.Tensor:
    return functional.max_pool2d(x, kernel_shape, strides, pads[:2], ceil_mode=pads[2] > pads[0])


def _slice(x: torch.Tensor, starts: Sequence[int], stops: Sequence[int], axes: Sequence[int]) -> torch.Tensor:
    for start, stop, axis in zip(starts, stops, axes, strict=True):
        x = x[(*[slice(None)] * axis, slice(start, stop))]
    return x


def _gather(x: torch.Tensor, indices: torch.Tensor, axis: int) -> torch.Tensor:
    return x[(*[slice(None)] * axis, indices)]


_OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in ("Abs", "Add", "Ceil", "Erf", "Exp", "Floor", "Log", "MatMul")},
    **{name: getattr(torch, name.lower()) for name in ("Mul", "Neg", "Relu", "Round", "Sigmoid", "Sqrt", "Sub")},
    **{"Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt, "GreaterOrEqual": operator.ge},
    "AveragePool": lambda x, kernel_shape, strides: functional.avg_pool2d(x, kernel_shape, strides),
    "BatchNormalization": lambda x, gain, bias, *_, epsilon: x * gain[:, None, None] + bias[:, None, None],
    "Cast": lambda x, to: x.float(),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": lambda shape, value: torch.full(shape, numpy_helper.to_array(value).item()),
    "Conv": _convolve,
    "Div": lambda x, y: x / y if x.is_floating_point() else x // y,
    "Gather": _gather,
    "Identity": lambda x: x,
    "LayerNormalization": lambda x, scale, bias, epsilon: functional.layer_norm(x, scale.shape, scale, bias, epsilon),
    "Max": torch.maximum,
    "MaxPool": _max_pool,
    "Min": torch.minimum,
    "Pad": _pad,
    "Range": torch.arange,
    "ReduceMax": lambda x, axes: x.amax(axes, True),
    "ReduceMean": lambda x, axes: x.mean(axes, True),
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "Reshape": lambda x, shape: x.reshape([length or x.shape[axis] for axis, length in enumerate(shape)]),
    "Resize": lambda x, scales, **_: functional.interpolate(x, scale_factor=scales[2:]),
    "Slice": _slice,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Transpose": lambda x, perm: x.permute(perm),
}

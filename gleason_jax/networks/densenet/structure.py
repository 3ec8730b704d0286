"""DenseNet's structure, written once. The Flax module, the folded network and exports supply the operations.

Weights have torchvision's names without "features.", with "_" between the parts of a layer's name, and with
kernels as `[k, k, inputs, outputs]`. The depth and the widths are read from them.
"""

import itertools
from collections.abc import Collection
from typing import Protocol, TypeVar

import numpy as np

from gleason_jax.networks.weights import NORM_ARRAYS, Weights

Value = TypeVar("Value")

IMAGENET_DENSENET121 = "timm/densenet121.tv_in1k"
NORM_EPSILON = 1e-5
BLOCKS = 4


class DenseOperations(Protocol[Value]):
    """The steps that a DenseNet is made of, on values of any kind."""

    def convolve(self, x: Value, name: str, stride: int = 1, then_norm: str | None = None) -> Value:
        """`then_norm` is a batch norm that follows it, with a ReLU."""

    def norm_relu(self, x: Value, name: str) -> Value: ...
    def join(self, x: Value, y: Value) -> Value: ...
    def max_pool(self, x: Value) -> Value: ...
    def mean_pool(self, x: Value) -> Value: ...


def dense_features(operations: DenseOperations[Value], layers: Collection[str], x: Value) -> Value:
    """From standardized pixels to the last feature map, at stride 32."""
    x = operations.max_pool(operations.convolve(x, "conv0", 2, "norm0"))
    for block in range(1, BLOCKS + 1):
        names = (f"denseblock{block}_denselayer{number}" for number in itertools.count(1))
        for name in itertools.takewhile(lambda name: f"{name}_conv1" in layers, names):
            y = operations.convolve(operations.norm_relu(x, f"{name}_norm1"), f"{name}_conv1", 1, f"{name}_norm2")
            x = operations.join(x, operations.convolve(y, f"{name}_conv2"))
        if block < BLOCKS:
            # A mean and a 1 × 1 convolution can swap places, and this order is a quarter of the work.
            x = operations.mean_pool(operations.norm_relu(x, f"transition{block}_norm"))
            x = operations.convolve(x, f"transition{block}_conv")
    return operations.norm_relu(x, "norm5")


def layer_names(weights: Weights) -> set[str]:
    """The layers that have weights, such as `denseblock1_denselayer2_conv1`."""
    return {name.partition(".")[0] for name in weights}


def check_weights(weights: Weights) -> None:
    """Raises `ValueError` unless the weights make a whole DenseNet with one output."""
    try:
        channels = dense_features(_Channels(weights), layer_names(weights), 3)
        if (weights["head.kernel"].shape, weights["head.bias"].shape) != ((channels, 1), (1,)):
            raise ValueError("The head does not fit the network.")
    except KeyError as error:
        raise ValueError(f"The weights lack {error}.") from error
    if unsound := [name for name, array in weights.items() if not np.isfinite(array).all()]:
        raise ValueError(f"There are values that are not finite in {unsound[0]}.")


class _Channels:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def convolve(self, x: int, name: str, stride: int = 1, then_norm: str | None = None) -> int:
        *_, inputs, outputs = self.weights[f"{name}.kernel"].shape
        if inputs != x:
            raise ValueError(f"{name} does not fit the layer before it.")
        return self.norm_relu(outputs, then_norm) if then_norm else outputs

    def norm_relu(self, x: int, name: str) -> int:
        if any(self.weights[f"{name}.{array}"].shape != (x,) for array in NORM_ARRAYS):
            raise ValueError(f"{name} does not fit the layer before it.")
        return x

    def join(self, x: int, y: int) -> int:
        return x + y

    def max_pool(self, x: int) -> int:
        return x

    def mean_pool(self, x: int) -> int:
        return x

"""The forward pass, written once. The Flax module, the engine and exports supply the operations."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from gleason_jax.networks.xception.architecture import Layer, Module

Value = TypeVar("Value")

# The network sees (WHITE - pixel) * INPUT_SCALE. Glass is then zero, like padding, and every
# 8-bit value is exact in bfloat16.
WHITE = 255
INPUT_SCALE = 1 / 128


def padding(kernel: int, stride: int) -> tuple[int, int]:
    """Zeros before and after an axis of even length: (1, 1) for 3 × 3, but (0, 1) with stride 2."""
    total = max(kernel - stride, 0)
    return total // 2, total - total // 2


# Pools are padded with zeros too, so the edge of the image and the edge of the tissue are alike.
POOL_PADDING = padding(3, 2)


class Operations(Protocol[Value]):
    """The steps that an Xception is made of, on values of any kind."""

    def layer(self, x: Value, layer: Layer) -> Value: ...
    def pool(self, x: Value) -> Value: ...
    def add(self, x: Value, y: Value) -> Value: ...


def forward(operations: Operations[Value], modules: Iterable[Module], x: Value) -> Value:
    """Sends `x` through the modules, with the given operations for their layers, pools and sums."""
    for module in modules:
        y = x
        for layer in module.layers:
            y = operations.layer(y, layer)
        if module.shortcut:
            y = operations.add(operations.pool(y), operations.layer(x, module.shortcut))
        x = operations.add(y, x) if module.adds_input else y
    return x


class LayerSteps(ABC, Generic[Value]):
    """Builds `Operations.layer` from its primitive steps."""

    def layer(self, x: Value, layer: Layer) -> Value:
        if layer.relu_before:
            x = self.relu(x)
        if layer.separable:
            x = self.depthwise(x, layer)
        x = self.convolve(x, layer, 1 if layer.separable else layer.kernel)
        return self.relu(x) if layer.relu_after else x

    @abstractmethod
    def relu(self, x: Value) -> Value: ...

    @abstractmethod
    def depthwise(self, x: Value, layer: Layer) -> Value: ...

    @abstractmethod
    def convolve(self, x: Value, layer: Layer, size: int) -> Value:
        """The `size` × `size` convolution across channels, with the layer's batch norm or bias."""


@dataclass(frozen=True)
class Reach:
    """How many input pixels before and after a block its outputs depend on."""

    before: int = 0
    after: int = 0
    stride: int = 1

    def widened(self, pads: tuple[int, int], stride: int) -> "Reach":
        return Reach(self.before + pads[0] * self.stride, self.after + pads[1] * self.stride, self.stride * stride)


class ReachOperations:
    """Run in place of a network, these give its receptive field."""

    def layer(self, x: Reach, layer: Layer) -> Reach:
        return x.widened(padding(layer.kernel, layer.stride), layer.stride)

    def pool(self, x: Reach) -> Reach:
        return x.widened(POOL_PADDING, 2)

    def add(self, x: Reach, y: Reach) -> Reach:
        return Reach(max(x.before, y.before), max(x.after, y.after), x.stride)

"""One hashable description for each of the 3^5 × 4^8 networks, and the layers it stands for."""

import functools
import math
import random
from dataclasses import dataclass

SKIP = 0
KERNELS = (3, 5, 7)
# In order: three entry modules, eight middle modules, the exit module, the closing pair.
OPTIONS = (KERNELS,) * 3 + ((*KERNELS, SKIP),) * 8 + (KERNELS,) * 2
DECISIONS = (*(f"entry{n}" for n in (1, 2, 3)), *(f"middle{n}" for n in range(1, 9)), "exit", "closing")
MIDDLE = slice(3, 11)
ARCHITECTURE_COUNT = math.prod(len(options) for options in OPTIONS)
STRIDE = 32
MAX_WIDTH = 4


@dataclass(frozen=True)
class Layer:
    """A convolution with its batch norm and activations. The head has a bias and no batch norm."""

    name: str
    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    separable: bool = False
    relu_before: bool = False
    relu_after: bool = False
    normalized: bool = True


@dataclass(frozen=True)
class Module:
    """Layers in a row. With a `shortcut` they end in a pool, and the shortcut's output is added."""

    layers: tuple[Layer, ...]
    shortcut: Layer | None = None
    adds_input: bool = False

    @property
    def all_layers(self) -> tuple[Layer, ...]:
        """The layers in the row, and then the shortcut."""
        return (*self.layers, self.shortcut) if self.shortcut else self.layers

    @property
    def is_stem(self) -> bool:
        """Whether it takes the image."""
        return self.layers[0].inputs == 3


@dataclass(frozen=True)
class Architecture:
    """Thirteen kernel sizes (`SKIP` drops a middle module) and a multiplier for every channel count.

    The default is plain Xception.
    """

    kernels: tuple[int, ...] = (3,) * len(OPTIONS)
    width: float = 1.0
    # With none there is no head, and the network gives its last features.
    classes: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernels", tuple(self.kernels))
        if len(self.kernels) != len(OPTIONS):
            raise ValueError(f"An architecture has {len(OPTIONS)} kernel sizes, not {len(self.kernels)}.")
        for number, (kernel, options) in enumerate(zip(self.kernels, OPTIONS, strict=True), start=1):
            if kernel not in options:
                raise ValueError(f"Kernel size {number} is {kernel}; it must be one of {options}.")
        if not 0 < self.width <= MAX_WIDTH:
            raise ValueError(f"The width is {self.width}; it must be above 0 and at most {MAX_WIDTH}.")

    @classmethod
    def random(cls, seed: int, width: float = 1.0) -> "Architecture":
        generator = random.Random(seed)
        return cls(tuple(generator.choice(options) for options in OPTIONS), width)

    @functools.cached_property
    def modules(self) -> tuple[Module, ...]:
        entry, middle, (exit_kernel, closing_kernel) = self.kernels[:3], self.kernels[MIDDLE], self.kernels[11:]
        c = self._channels
        stem = (
            Layer("stem_1", 3, c(32), kernel=3, stride=2, relu_after=True),
            Layer("stem_2", c(32), c(64), kernel=3, relu_after=True),
        )
        closing = (
            Layer("closing_1", c(1024), c(1536), closing_kernel, separable=True, relu_after=True),
            Layer("closing_2", c(1536), c(2048), closing_kernel, separable=True, relu_after=True),
            Layer("head", c(2048), self.classes, normalized=False),
        )
        return (
            Module(stem),
            _pooling_module("entry1", entry[0], c(64), c(128), c(128)),
            _pooling_module("entry2", entry[1], c(128), c(256), c(256)),
            _pooling_module("entry3", entry[2], c(256), c(728), c(728)),
            *(
                Module(_separables(f"middle{number}", kernel, *[c(728)] * 4), adds_input=True)
                for number, kernel in enumerate(middle, start=1)
                if kernel != SKIP
            ),
            _pooling_module("exit", exit_kernel, c(728), c(728), c(1024)),
            Module(closing if self.classes else closing[:-1]),
        )

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(layer for module in self.modules for layer in module.all_layers)

    @property
    def texture_channels(self) -> int:
        """How many outputs the second entry module has. Their means over a cell are the cell's texture."""
        return self.modules[2].layers[-1].outputs

    def _channels(self, at_full_width: int) -> int:
        # Multiples of eight fill vector registers and keep GPU rows aligned.
        return 8 * max(1, round(at_full_width * self.width / 8))


def _separables(name: str, kernel: int, *channels: int) -> tuple[Layer, ...]:
    return tuple(
        Layer(f"{name}_{number}", channels[number - 1], channels[number], kernel, separable=True, relu_before=True)
        for number in range(1, len(channels))
    )


def _pooling_module(name: str, kernel: int, *channels: int) -> Module:
    shortcut = Layer(f"{name}_shortcut", channels[0], channels[-1], stride=2)
    return Module(_separables(name, kernel, *channels), shortcut)

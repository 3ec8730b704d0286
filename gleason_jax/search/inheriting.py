"""A smaller Xception that starts from its teacher's weights.

It keeps the channels from which the next layers' outputs can best be rebuilt. Each layer is then fitted by least
squares to give the teacher's outputs from the smaller network's own inputs, so later layers make up for what earlier
ones lost. All of it is NumPy, since JAX would compile anew for every layer of every architecture.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gleason_jax.models.model import Model
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import KERNELS, Architecture, Layer, Module
from gleason_jax.networks.xception.forward import INPUT_SCALE, POOL_PADDING, WHITE, LayerSteps, forward, padding
from gleason_jax.networks.xception.module import Xception
from gleason_jax.networks.xception.supernet import Supernet
from gleason_jax.networks.xception.weights import NORM_EPSILON, fold_batch_norm

# Places on each layer's map that its fit looks at.
_PLACES = 12_000
_RIDGE = 1e-3
_KEPT_FITS = 32

# One map `[h, w, channels]` for each sheet. One at a time, they stay in the processor's cache.
Maps = list[np.ndarray]


def can_inherit(teacher: Model, width: float, mpp: float) -> bool:
    """Whether the teacher is an Xception of this pixel size, and at least this wide."""
    settings = teacher.settings
    return settings.network == "xception" and settings.mpp == mpp and width <= settings.xception.width


class Inheritance:
    """Fits networks to the teacher's first one, on `sheets` that are uint8 `[s, s, 3]`."""

    def __init__(self, teacher: Model, sheets: Sequence[np.ndarray]) -> None:
        self._architecture = teacher.settings.xception
        self._weights, self._sheets = teacher.members[0], sheets
        self._fit = functools.lru_cache(_KEPT_FITS)(self._fitted)

    @functools.cached_property
    def _teacher(self) -> "_Watched":
        watched, x = _Watched(fold_batch_norm(self._architecture, self._weights)), _inputs(self._sheets)
        for module in self._architecture.modules:
            x = forward(watched, [module], x)
            watched.sums[module] = _sampled(x)
        return watched

    def shared_weights(self, supernet: Supernet, seed: int) -> Weights:
        """Every kernel size of a module starts as the same function."""
        weights = dict(self.weights_for(supernet.backbone, seed))
        for name in [name for name in weights if name.endswith("depthwise")]:
            weights |= {f"{name}{size}": resized_taps(weights[name], size) for size in KERNELS}
        return supernet.weights() | weights

    def weights_for(self, architecture: Architecture, seed: int = 0) -> Weights:
        """The middle modules take the teacher's in order. Any beyond those start by passing their input on."""
        return Xception(architecture, seed).weights() | self._fit(architecture)

    def _fitted(self, architecture: Architecture) -> dict[str, np.ndarray]:
        pairs = _pairs(architecture, self._architecture)
        weights = {
            f"{module.layers[-1].name}.norm.scale": np.zeros(module.layers[-1].outputs, np.float32)
            for module in architecture.modules
            if module not in pairs
        }
        kept, fitted, x = self._kept_channels(pairs), _Fitted(weights), _inputs(self._sheets)
        last_middle = next((own for own in reversed(pairs) if own.adds_input), None)
        for own, taught in pairs.items():
            for layer, original in zip(own.all_layers, taught.all_layers, strict=True):
                inputs, outputs = kept[layer]
                if layer.separable:
                    taps = self._teacher.folded[original.name]["depthwise"][..., inputs]
                    weights[f"{layer.name}.depthwise"] = resized_taps(taps, layer.kernel)
                    fitted.taps[layer] = resized_taps(taps, min(layer.kernel, len(taps)))
                fitted.targets[layer] = self._teacher.outputs[original][:, outputs]
            # The last middle module stands in for those of the teacher that are left out.
            goal = self._architecture.modules[-3] if own == last_middle else taught
            x = fitted.module(own, x, self._teacher.sums[goal][:, kept[own.layers[-1]][1]])
        return weights

    def _kept_channels(self, pairs: dict[Module, Module]) -> dict[Layer, tuple[np.ndarray, np.ndarray]]:
        """Each layer's inputs and outputs among the teacher's. From the head back, so that only what is kept counts."""
        kept: dict[Layer, tuple[np.ndarray, np.ndarray]] = {}
        outputs = np.arange(self._architecture.classes)
        for own, taught in reversed(pairs.items()):
            readers = [(taught.shortcut, outputs)] if taught.shortcut else []
            inputs = outputs
            for layer, original in zip(own.layers[:0:-1], taught.layers[:0:-1], strict=True):
                kept[layer] = self._best_inputs([(original, inputs)], layer.inputs), inputs
                inputs = kept[layer][0]
            if own.is_stem:
                stream = np.arange(3)
            elif own.adds_input:
                stream = outputs
            else:
                readers.append((taught.layers[0], inputs))
                if taught == self._architecture.modules[-2]:
                    # The middle modules read the same channels as the exit module.
                    middle = [other.layers[0] for other in pairs.values() if other.adds_input]
                    readers += [(layer, np.arange(layer.outputs)) for layer in middle]
                stream = self._best_inputs(readers, own.layers[0].inputs)
            kept[own.layers[0]] = stream, inputs
            if own.shortcut:
                kept[own.shortcut] = stream, outputs
            outputs = stream
        return kept

    def _best_inputs(self, readers: Sequence[tuple[Layer, np.ndarray]], count: int) -> np.ndarray:
        """Picks, one by one, the channel that explains most of what is still missing from the readers' outputs."""
        remainders = [self._teacher.remainder(layer, outputs) for layer, outputs in readers]
        chosen: list[int] = []
        for _ in range(count):
            gains = sum(remainder.gains() for remainder in remainders) + np.zeros(1)
            gains[chosen] = -1
            chosen.append(int(gains.argmax()))
            for remainder in remainders:
                remainder.explain_by(chosen[-1])
        return np.array(chosen)


def resized_taps(taps: np.ndarray, size: int) -> np.ndarray:
    """A depthwise kernel `[k, k, channels]`, framed with zeros or cut down to `size`."""
    cut, margin = max(len(taps) - size, 0) // 2, max(size - len(taps), 0) // 2
    return np.pad(taps[cut : len(taps) - cut, cut : len(taps) - cut], ((margin,) * 2, (margin,) * 2, (0, 0)))


@dataclass
class _Remainder:
    """Covariances of a layer's inputs, with each other and with its outputs, less what chosen inputs explain."""

    among_inputs: np.ndarray
    with_outputs: np.ndarray
    floor: float

    def gains(self) -> np.ndarray:
        return np.einsum("io,io->i", self.with_outputs, self.with_outputs) / (self.among_inputs.diagonal() + self.floor)

    def explain_by(self, channel: int) -> None:
        slopes = self.among_inputs[:, channel, None] / (self.among_inputs[channel, channel] + self.floor)
        self.with_outputs -= slopes * self.with_outputs[channel]
        self.among_inputs -= slopes * self.among_inputs[channel]


class _Operations(LayerSteps[Maps]):
    def relu(self, x: Maps) -> Maps:
        return [np.maximum(one, 0) for one in x]

    def pool(self, x: Maps) -> Maps:
        def pooled(one: np.ndarray) -> np.ndarray:
            rows = np.maximum(np.maximum(one[:-2:2], one[1:-1:2]), one[2::2])
            return np.maximum(np.maximum(rows[:, :-2:2], rows[:, 1:-1:2]), rows[:, 2::2])

        return [pooled(np.pad(one, (POOL_PADDING, POOL_PADDING, (0, 0)))) for one in x]

    def add(self, x: Maps, y: Maps) -> Maps:
        return list(map(np.add, x, y))


class _Watched(_Operations):
    """Runs the teacher, and keeps samples of each layer's outputs and the covariance of its inputs."""

    def __init__(self, folded: dict[str, dict[str, np.ndarray]]) -> None:
        self.folded = folded
        self.outputs: dict[Layer, np.ndarray] = {}
        self.sums: dict[Module, np.ndarray] = {}
        self._covariances: dict[Layer, np.ndarray] = {}

    def depthwise(self, x: Maps, layer: Layer) -> Maps:
        return _depthwise(x, self.folded[layer.name]["depthwise"])

    def convolve(self, x: Maps, layer: Layer, size: int) -> Maps:
        y = _convolved(x, self.folded[layer.name]["kernel"], self.folded[layer.name]["bias"], layer.stride)
        self._covariances[layer] = np.cov(_sampled(x), rowvar=False, dtype=np.float32)
        self.outputs[layer] = _sampled(y)
        return y

    def remainder(self, layer: Layer, outputs: np.ndarray) -> _Remainder:
        covariance = self._covariances[layer]
        kernel = np.moveaxis(self.folded[layer.name]["kernel"][..., outputs], 2, 0).reshape(layer.inputs, -1)
        return _Remainder(covariance.copy(), covariance @ kernel, _RIDGE * covariance.diagonal().mean() + 1e-12)


class _Fitted(_Operations):
    """Runs the smaller network, and fits each layer to its `targets` as it gets there."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.targets: dict[Layer, np.ndarray] = {}
        self.taps: dict[Layer, np.ndarray] = {}

    def module(self, module: Module, x: Maps, goal: np.ndarray) -> Maps:
        """Of the two things that a module adds, the later one is fitted to all that the other lacks of `goal`."""
        if module.shortcut:
            pooled = self.pool(forward(self, [Module(module.layers)], x))
            self.targets[module.shortcut] = goal - _sampled(pooled)
            return self.add(pooled, self.layer(x, module.shortcut))
        if module.adds_input:
            self.targets[module.layers[-1]] = goal - _sampled(x)
        return forward(self, [module], x)

    def depthwise(self, x: Maps, layer: Layer) -> Maps:
        return _depthwise(x, self.taps[layer])

    def convolve(self, x: Maps, layer: Layer, size: int) -> Maps:
        seen, wanted = _sampled([_patches(one, size, layer.stride) for one in x]), self.targets[layer]
        center = seen.mean(0)
        seen -= center
        gram = (seen.T @ seen).astype(float)
        ridge = np.diag(_RIDGE * (gram.diagonal() + gram.diagonal().mean() / 10) + 1e-9)
        slopes = np.linalg.solve(gram + ridge, seen.T @ wanted).astype(np.float32)
        kernel, bias = slopes.reshape(size, size, layer.inputs, -1), wanted.mean(0) - center @ slopes
        arrays = {"kernel": kernel, "bias": bias}
        if layer.normalized:
            # Kernels get the length of new ones, which the rates suit, and batch norm the statistics that they give.
            lengths, variance = np.linalg.norm(slopes, axis=0) + 1e-6, (seen @ slopes).var(0)
            arrays = {
                "kernel": kernel / lengths,
                "norm.mean": center @ slopes / lengths,
                "norm.var": variance / lengths**2,
                "norm.scale": np.sqrt(variance + NORM_EPSILON * lengths**2),
                "norm.bias": wanted.mean(0),
            }
        self.weights |= {f"{layer.name}.{name}": array for name, array in arrays.items()}
        return _convolved(x, kernel, bias, layer.stride)


def _pairs(own: Architecture, teachers: Architecture) -> dict[Module, Module]:
    """In order, each module that inherits, with the teacher's that it inherits from."""
    before = zip(own.modules[:-2], teachers.modules[:-2], strict=False)
    return dict([*before, *zip(own.modules[-2:], teachers.modules[-2:], strict=True)])


def _inputs(sheets: Sequence[np.ndarray]) -> Maps:
    return [(WHITE - sheet.astype(np.float32)) * INPUT_SCALE for sheet in sheets]


def _sampled(x: Maps) -> np.ndarray:
    """`[places, values]`. Maps of one size are always sampled at the same places."""
    (height, width), generator = x[0].shape[:2], np.random.default_rng(0)
    count = min(height * width, -(-_PLACES // len(x)))
    places = (np.divmod(generator.choice(height * width, count, replace=False), width) for _ in x)
    return np.concatenate([one[place].reshape(count, -1) for one, place in zip(x, places, strict=True)])


def _patches(one: np.ndarray, size: int, stride: int) -> np.ndarray:
    """A view `[h, w, size, size, channels]` of what each output sees."""
    padded = np.pad(one, (padding(size, stride),) * 2 + ((0, 0),)) if size > 1 else one
    return np.moveaxis(sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride], 2, -1)


def _depthwise(x: Maps, taps: np.ndarray) -> Maps:
    return [np.einsum("hwijc,ijc->hwc", _patches(one, len(taps), 1), taps) for one in x]


def _convolved(x: Maps, kernel: np.ndarray, bias: np.ndarray, stride: int) -> Maps:
    return [np.tensordot(_patches(one, len(kernel), stride), kernel, 3) + bias for one in x]

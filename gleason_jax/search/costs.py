"""How long any architecture takes, from the timings of a few."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from gleason_jax.models.model import Model
from gleason_jax.networks.xception.architecture import KERNELS, MAX_WIDTH, OPTIONS, SKIP, Architecture, Layer
from gleason_jax.networks.xception.forward import Reach, ReachOperations, forward
from gleason_jax.networks.xception.supernet import COLUMNS
from gleason_jax.search import speed
from gleason_jax.search.settings import SearchSettings
from gleason_jax.search.target import TOLERANCE
from gleason_jax.training.workspace import OnProgress

# Channels come in eights, so finer steps would give the same networks.
WIDTHS = tuple(np.r_[2:64, 64:128:2, 128 : 128 * MAX_WIDTH + 1 : 4] / 128)
_TRIES = 3


def plain_with(middle_modules: int) -> tuple[int, ...]:
    """The kernels of plain Xception, with only so many of its eight middle modules."""
    return (3, 3, 3, *[3] * middle_modules, *[SKIP] * (8 - middle_modules), 3, 3)


_PROBES = (
    Architecture(plain_with(0), 1 / 16),
    Architecture(plain_with(8), 1 / 8),
    Architecture((7, 7, 7, *plain_with(0)[3:]), 1 / 8),
    Architecture(plain_with(0), 1 / 4),
    Architecture((3, 3, 3, *[7] * 10), 1 / 4),
)


class Speeds:
    """Seconds for a standard biopsy at the pixel size, and with the members, of `settings`.

    A network's time is taken to be a sum of its counts of work, each at a price that is fitted to all timings so far.
    """

    def __init__(self, settings: SearchSettings, timer: speed.Timer, on_progress: OnProgress) -> None:
        self._settings, self._timer = settings, timer
        self._on_progress = functools.partial(on_progress, f"Timing networks at {settings.mpp:g} µm/px")
        self._timings: dict[Architecture, np.ndarray] = {}

    def measured(self, architecture: Architecture) -> float:
        self._time([architecture])
        return float(self._timings[architecture][0])

    def afresh(self, networks: Sequence[Architecture | Model]) -> np.ndarray:
        """The timer's own result, for a report. It owes nothing to the timings by which the networks were chosen."""
        models = [one if isinstance(one, Model) else speed.untrained(one, self._settings) for one in networks]
        return np.array(self._timer(models, self._on_progress), float)

    def table(self, like: Architecture) -> np.ndarray:
        """`[13, 4]` seconds whose sum over the options of a network as wide as `like` is its time. `like` is timed."""
        smallest = Architecture(plain_with(0), like.width)

        def with_option(decision: int, size: int) -> Architecture:
            return replace(smallest, kernels=(*smallest.kernels[:decision], size, *smallest.kernels[decision + 1 :]))

        options = [(decision, size) for decision in range(len(OPTIONS)) for size in KERNELS]
        least, *times = self._expected([smallest, *(with_option(*option) for option in options)], like)
        table = np.zeros((len(OPTIONS), len(COLUMNS)))
        table[:, : len(KERNELS)] = np.reshape(times, (len(OPTIONS), -1)) - least
        table[0] += least
        return table

    def taking(self, kernels: Sequence[int], seconds: float) -> Architecture:
        """These kernels at the width whose measured time is nearest to `seconds`, of the few that are timed."""
        ladder, tried = [Architecture(tuple(kernels), float(width)) for width in WIDTHS], list[Architecture]()
        for _ in range(_TRIES):
            expected = self._expected(ladder, tried[-1] if tried else None)
            tried.append(ladder[np.abs(expected - seconds).argmin()])
            if abs(self.measured(tried[-1]) / seconds - 1) <= TOLERANCE:
                break
        return min(tried, key=lambda architecture: abs(self.measured(architecture) - seconds))

    def _expected(self, architectures: Sequence[Architecture], like: Architecture | None) -> np.ndarray:
        self._time([*_PROBES, *filter(None, [like])])
        whole, network = np.transpose(list(self._timings.values()))
        # Each timing's error counts as a share of it.
        work = np.array(list(map(_work, self._timings))) / network[:, None]
        prices = nnls(work / work.max(0), np.ones(len(work)))[0] / work.max(0)
        others = statistics.median(whole - network)
        expected = others + np.array(list(map(_work, architectures))) @ prices
        return expected * self.measured(like) / (others + _work(like) @ prices) if like else expected

    def _time(self, architectures: Sequence[Architecture]) -> None:
        if new := [architecture for architecture in dict.fromkeys(architectures) if architecture not in self._timings]:
            self._timings |= zip(new, self.afresh(new), strict=True)


@functools.cache
def _work(architecture: Architecture) -> np.ndarray:
    counter = _WorkCounter()
    forward(counter, architecture.modules, Reach())
    return counter.counts


class _WorkCounter(ReachOperations):
    """For each input pixel: multiply-adds across channels and within them, and values written. Then a constant."""

    counts = np.array([0.0, 0, 0, 1])

    def layer(self, x: Reach, layer: Layer) -> Reach:
        y, taps = super().layer(x, layer), layer.kernel**2 * layer.inputs
        across, within = (layer.inputs * layer.outputs, taps) if layer.separable else (taps * layer.outputs, 0)
        self.counts = self.counts + np.array([across, within, layer.outputs, 0]) / y.stride**2
        return y

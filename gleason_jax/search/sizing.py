"""Meeting a speed target: the width and pixel size to search at, and a winner whose measured speed is right.

Whatever depends on timings is kept in the search's folder, so that a resumed search goes the same way.
"""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import digest, write_json
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.networks.xception.supernet import as_table
from gleason_jax.search import speed
from gleason_jax.search.costs import WIDTHS, Speeds, plain_with
from gleason_jax.search.settings import SearchSettings
from gleason_jax.search.target import TOLERANCE, best_within, is_within_reach, relative_costs
from gleason_jax.training.workspace import OnProgress, Workspace

# A wide network must be shallow to be quick. The widths that are tried suit so many middle modules.
_DEPTHS = (1, 3, 8)
_CORRECTIONS = 3


def speeds_on(settings: SearchSettings, timer: speed.Timer, on_progress: OnProgress) -> Callable[[float], Speeds]:
    """Gives the `Speeds` at a pixel size, and always the same ones."""
    return functools.cache(lambda mpp: Speeds(settings.changed({"mpp": mpp}), timer, on_progress))


@dataclass(frozen=True)
class Size:
    """A pixel size and a width, with an architecture that stands for them in a trial."""

    mpp: float
    architecture: Architecture

    def applied(self, settings: SearchSettings) -> SearchSettings:
        return settings.changed({"mpp": self.mpp, "width": self.architecture.width})


@dataclass(frozen=True)
class Sizer:
    workspace: Workspace
    speeds: Callable[[float], Speeds]

    def sizes(self, settings: SearchSettings, pixel_sizes: Sequence[float]) -> list[Size]:
        """Those at which some architecture meets the target. Refuses a target that is out of reach."""
        target = settings.slides_per_hour
        assert target

        def find() -> list[list[Any]]:
            found: dict[tuple[float, float], tuple[int, ...]] = {}
            for mpp, depth in ((mpp, depth) for mpp in pixel_sizes for depth in _DEPTHS):
                like = self.speeds(mpp).taking(plain_with(depth), 3600 / target)
                seconds = self._table(Size(mpp, like).applied(settings), like)
                if is_within_reach(costs := seconds * target / 3600):
                    found[mpp, like.width] = best_within(_nearness_to(like), costs)
            if not found:
                quickest = self.speeds(max(pixel_sizes)).measured(Architecture(plain_with(0), float(WIDTHS[0])))
                raise UsageError(
                    f"No network grades {target:,.0f} slides an hour here. The quickest, which is far too small to "
                    f"be of use, grades {3600 / quickest:,.0f}. Ask for another speed."
                )
            return [[mpp, kernels, width] for (mpp, width), kernels in found.items()]

        name = f"sizes-{digest(target, tuple(pixel_sizes), settings.members)}"
        return [Size(mpp, Architecture(kernels, width)) for mpp, kernels, width in self._kept(name, "sizes", find)]

    def costs(self, settings: SearchSettings) -> np.ndarray | None:
        """Each option's share of the target's time, at the settings' size. Refuses a target that is out of reach."""
        if not settings.slides_per_hour:
            return None
        return relative_costs(self._table(settings, Architecture(width=settings.width)), settings.slides_per_hour)

    def winner(self, scores: np.ndarray, settings: SearchSettings) -> Architecture:
        """The best by `scores` that meets the target. If its own timing shows the table wrong, the table is scaled."""
        if (costs := self.costs(settings)) is None:
            return Architecture(best_within(scores, None), settings.width)
        target, misses = 3600 / (settings.slides_per_hour or 1), {}
        for _ in range(_CORRECTIONS):
            found = Architecture(best_within(scores, costs), settings.width)
            share = self.speeds(settings.mpp).measured(found) / target
            misses[found] = abs(share - 1)
            if misses[found] <= TOLERANCE:
                break
            costs = costs * share / (costs * as_table(found.kernels)).sum()
        return min(misses, key=misses.__getitem__)

    def as_quick_as(self, winner: Architecture, kernels: Sequence[int], mpp: float) -> Architecture:
        """These kernels at the width that gives the winner's speed."""
        if tuple(kernels) == winner.kernels:
            return winner
        speeds, name = self.speeds(mpp), f"as-quick-{digest(winner, tuple(kernels), mpp)}"
        width = self._kept(name, "width", lambda: speeds.taking(kernels, speeds.measured(winner)).width)
        return Architecture(tuple(kernels), width)

    def _table(self, settings: SearchSettings, like: Architecture) -> np.ndarray:
        name = f"costs-width{settings.width}-mpp{settings.mpp}-members{settings.members}"
        return np.array(self._kept(name, "seconds", lambda: self.speeds(settings.mpp).table(like).tolist()))

    def _kept(self, name: str, field: str, find: Callable[[], Any]) -> Any:
        if not (path := self.workspace.folder / f"{name}.json").exists():
            write_json(path, {"device": jax.local_devices()[0].device_kind, field: find()})
        return json.loads(path.read_bytes())[field]


def _nearness_to(architecture: Architecture) -> np.ndarray:
    """Scores by which the best architecture differs least from this one, and then has the smallest kernels."""
    return as_table(architecture.kernels) + np.array([0.3, 0.1, 0, 0.2])

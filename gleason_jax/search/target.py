"""Holding a choice of architecture to a speed target. Costs are shares of the target's time, `[13, 4]`."""

import numpy as np
from scipy.special import softmax

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.xception.supernet import COLUMNS, as_table
from gleason_jax.search.controller import IS_OPTION

TOLERANCE = 0.05
_STEPS_A_TARGET = 2000
_MAX_HEAD_START = 3.0


def relative_costs(seconds: np.ndarray, slides_per_hour: float) -> np.ndarray:
    """Turns each option's seconds into shares of the target's time. Refuses a target that is out of reach."""
    costs = seconds * slides_per_hour / 3600
    if not is_within_reach(costs):
        quickest, slowest = _extremes(costs)
        raise UsageError(
            f"At this width and pixel size, networks grade {slides_per_hour / slowest:,.0f} to "
            f"{slides_per_hour / quickest:,.0f} slides an hour here. Ask for a speed between, or leave --width out."
        )
    return costs


def is_within_reach(costs: np.ndarray) -> bool:
    quickest, slowest = _extremes(costs)
    return quickest - TOLERANCE <= 1 <= slowest + TOLERANCE


def _extremes(costs: np.ndarray) -> tuple[float, float]:
    return costs.min(1, where=IS_OPTION, initial=np.inf).sum(), costs.max(1).sum()


def logits_at_target(costs: np.ndarray) -> np.ndarray:
    """The evenest chances by which a sample takes the target's time on average, but for options kept within reach."""
    extra = costs - costs.min(1, where=IS_OPTION, initial=np.inf, keepdims=True)

    def tilted(slope: float) -> np.ndarray:
        return np.clip(-slope * extra, -_MAX_HEAD_START, _MAX_HEAD_START)

    def miss(slope: float) -> float:
        return abs((softmax(np.where(IS_OPTION, tilted(slope), -np.inf), axis=1) * costs).sum() - 1)

    return tilted(min(np.arange(-100.0, 101), key=lambda slope: (miss(slope), abs(slope)))).astype(np.float32)


def best_within(scores: np.ndarray, costs: np.ndarray | None) -> tuple[int, ...]:
    """The kernels with the highest sum of `scores`, among those within the tolerance of the target if there is one."""
    if costs is None:
        costs = np.zeros(IS_OPTION.shape)
    # A knapsack: for each cost so far, the best score and its kernels.
    best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0.0, ())}
    for row_scores, row_costs, is_option in zip(scores, np.rint(costs * _STEPS_A_TARGET), IS_OPTION, strict=True):
        extended = sorted(
            (score + row_scores[column], (*kernels, COLUMNS[column]), cost + int(row_costs[column]))
            for cost, (score, kernels) in best.items()
            for column in np.flatnonzero(is_option)
        )
        best = {cost: (score, kernels) for score, kernels, cost in extended}

    def rank(entry: tuple[float, tuple[int, ...]]) -> tuple[float, float]:
        return -max(abs((costs * as_table(entry[1])).sum() - 1), TOLERANCE), entry[0]

    return max(best.values(), key=rank)[1]

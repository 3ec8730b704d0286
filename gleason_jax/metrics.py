"""Agreement statistics and their intervals."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from scipy.stats import rankdata


class Estimate(TypedDict):
    value: float
    low: float
    high: float


def quadratic_kappa(reference: np.ndarray, called: np.ndarray) -> float:
    """For ordered classes given as integers. NaN if both hold one and the same class."""
    if not len(reference):
        return np.nan
    by_chance = reference.var() + called.var() + (reference.mean() - called.mean()) ** 2
    return float(1 - np.mean((reference - called) ** 2.0) / by_chance) if by_chance else np.nan


def auc(is_positive: np.ndarray, score: np.ndarray) -> float:
    """The area under the ROC curve. NaN if a class is missing."""
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    if not positives or not negatives:
        return np.nan
    return float((rankdata(score)[is_positive].mean() - (positives + 1) / 2) / negatives)


def share(hits: np.ndarray) -> float:
    return float(hits.mean()) if len(hits) else np.nan


def bootstrap(statistic: Callable[[np.ndarray], float], cases: np.ndarray, draws: int = 1000) -> Estimate:
    """A statistic of row indices, with its 95% interval from drawing whole cases.

    Draws in which it is undefined are left out.
    """
    _, case_of_row, sizes = np.unique(cases, return_inverse=True, return_counts=True)
    rows = np.split(np.argsort(case_of_row, kind="stable"), np.cumsum(sizes)[:-1])
    picks = np.random.default_rng(0).integers(len(rows), size=(draws, len(rows)))
    values = np.array([statistic(np.concatenate([rows[case] for case in pick])) for pick in picks])
    low, high = np.nanpercentile(values, [2.5, 97.5]).tolist() if np.isfinite(values).any() else (np.nan, np.nan)
    return {"value": statistic(np.arange(len(cases))), "low": low, "high": high}

"""Agreement statistics and their intervals."""

from collections.abc import Callable, Iterator
from typing import TypedDict

import numpy as np
from scipy.stats import rankdata

DRAWS = 1000


class Estimate(TypedDict):
    value: float
    low: float
    high: float


def confusion(reference: np.ndarray, called: np.ndarray, classes: int) -> np.ndarray:
    """Counts with the reference in rows."""
    return np.bincount(reference * classes + called, minlength=classes**2).reshape(classes, classes)


def kappa(counts: np.ndarray, quadratic: bool = False) -> np.ndarray:
    """Cohen's, of confusion matrices `[..., classes, classes]`. NaN if both sides hold one and the same class."""
    rows, columns = np.indices(counts.shape[-2:])
    weights = (rows - columns) ** 2 if quadratic else rows != columns
    by_chance = counts.sum(-1, dtype=float)[..., None] * counts.sum(-2)[..., None, :]
    return 1 - ratio((weights * counts).sum((-2, -1)) * counts.sum((-2, -1)), (weights * by_chance).sum((-2, -1)))


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole == 0, np.nan, whole)


def quadratic_kappa(reference: np.ndarray, called: np.ndarray) -> float:
    """For ordered classes given as integers from 0."""
    classes = 1 + int(max(reference.max(initial=0), called.max(initial=0)))
    return float(kappa(confusion(reference.astype(int), called.astype(int), classes), quadratic=True))


def auc(is_positive: np.ndarray, score: np.ndarray) -> float:
    """The area under the ROC curve. NaN if a class is missing."""
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    if not positives or not negatives:
        return np.nan
    return float((rankdata(score)[is_positive].mean() - (positives + 1) / 2) / negatives)


def share(hits: np.ndarray) -> float:
    return float(hits.mean()) if len(hits) else np.nan


def resamples(cases: np.ndarray) -> Iterator[np.ndarray]:
    """Row indices: first of all rows once, and then of each of the bootstrap's draws of whole cases."""
    names, case_of_row = np.unique(cases, return_inverse=True)
    rows, generator = np.arange(len(cases)), np.random.default_rng(0)
    yield rows
    for _ in range(DRAWS if len(rows) else 0):
        times_drawn = np.bincount(generator.integers(len(names), size=len(names)), minlength=len(names))
        yield rows.repeat(times_drawn[case_of_row])


def estimate(values: np.ndarray) -> Estimate:
    """From a statistic of each of `resamples`, with its 95% interval. Draws in which it is undefined are left out."""
    low, high = (
        np.nanpercentile(values[1:], [2.5, 97.5]).tolist() if np.isfinite(values[1:]).any() else (np.nan, np.nan)
    )
    return {"value": float(values[0]), "low": low, "high": high}


def bootstrap(statistic: Callable[[np.ndarray], float], cases: np.ndarray) -> Estimate:
    return estimate(np.array([statistic(rows) for rows in resamples(cases)]))

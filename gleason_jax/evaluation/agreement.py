"""How well two sets of grades agree, with intervals from drawing whole cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.metrics import auc, bootstrap, confusion, estimate, kappa, ratio, resamples

GROUPS = (*GRADES[:-1], "GG4", "GG5")
# Each curve's name, the lowest reference grade that it takes in, and the lowest that counts as positive.
CURVES = {"tumor vs non-tumor": (0, 1), "GG2-5 vs GG1": (1, 2), "GG3-5 vs GG1-2": (1, 3)}
_CURVE_POINTS = 200

# A reference's class, the class compared with it, and their case.
Pair = tuple[int, int, str]


def agreement(pairs: Sequence[Pair], classes: Sequence[str] = GRADES) -> dict[str, Any]:
    """Tumor slides are those that the reference calls tumor."""
    reference, called = (np.array([pair[side] for pair in pairs], int) for side in (0, 1))
    draws = resamples(np.array([pair[2] for pair in pairs]))
    counts = np.array([confusion(reference[rows], called[rows], len(classes)) for rows in draws])
    total, tumor = counts.sum((1, 2)), counts[:, 1:].sum((1, 2))
    statistics = {
        "agreement": ratio(counts.trace(0, 1, 2), total),
        "tumor_agreement": ratio(counts[:, 1:, 1:].trace(0, 1, 2), tumor),
        "kappa": kappa(counts),
        "quadratic_kappa": kappa(counts, quadratic=True),
        "overgrading": ratio(np.triu(counts, 1).sum((1, 2)), total),
        "undergrading": ratio(np.tril(counts, -1).sum((1, 2)), total),
    }
    return {
        "count": len(pairs),
        "tumor_count": int(tumor[0]),
        **{name: estimate(values) for name, values in statistics.items()},
        "confusion": {"classes": list(classes), "counts": counts[0].tolist()},
    }


def roc_curves(reference: np.ndarray, probabilities: np.ndarray, cases: np.ndarray) -> dict[str, Any]:
    """A slide's score is the sum of its probabilities for the positive grades. A curve needs both classes."""
    curves = {}
    for name, (lowest, positive) in CURVES.items():
        kept = reference >= lowest
        is_positive, score = reference[kept] >= positive, probabilities[kept, positive:].sum(1)
        if is_positive.any() and not is_positive.all():
            curves[name] = _curve(is_positive, score, cases[kept])
    return curves


def _curve(is_positive: np.ndarray, score: np.ndarray, cases: np.ndarray) -> dict[str, Any]:
    from sklearn.metrics import roc_curve

    # In order, which makes ranking each draw quick.
    order = np.argsort(score)
    is_positive, score = is_positive[order], score[order]
    false_rates, true_rates, _ = roc_curve(is_positive, score)
    shown = np.unique(np.linspace(0, len(false_rates) - 1, _CURVE_POINTS).round().astype(int))
    return {
        "count": len(score),
        "positives": int(is_positive.sum()),
        "negatives": int((~is_positive).sum()),
        "cases": len(np.unique(cases)),
        "auc": bootstrap(lambda rows: auc(is_positive[rows], score[rows]), cases[order]),
        "false_positive_rate": false_rates[shown].tolist(),
        "true_positive_rate": true_rates[shown].tolist(),
    }

"""Two models on the same cases: how far their figures differ, and whether chance could explain it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gleason_jax.grading.metrics import estimate, kappa, ratio, resamples

# With fewer cases than this, finding no difference says little.
FEW_CASES = 20
SIGNIFICANCE = 0.05
# Of these measures, less is better.
ERRORS = ("missed_cancers", "false_alarms")

_SWAPS = 10_000


def tally(reference: Sequence[int] | np.ndarray, called: Sequence[int] | np.ndarray, classes: int) -> np.ndarray:
    """Counts `[classes + 1, classes]` with the reference in rows. The last row is tumor of no stated class."""
    places = np.asarray(reference, int) * classes + np.asarray(called, int)
    return np.bincount(places, minlength=(classes + 1) * classes).reshape(classes + 1, classes)


def compare(tallies: np.ndarray, cases: Sequence[str]) -> dict[str, Any]:
    """The figures of one model or two, from each slide's case and its `tally` by each: `[slides, models, ...]`.

    Differences are the second model's figure less the first's. Class 0 is non-tumor.
    """
    names, case_numbers = np.unique(cases, return_inverse=True)
    by_case = np.zeros((len(names), *tallies.shape[1:]))
    np.add.at(by_case, case_numbers, tallies)
    draws = (np.bincount(rows, minlength=len(names)) for rows in resamples(np.arange(len(names))))
    drawn, total = _measures(np.array([np.tensordot(times, by_case, 1) for times in draws])), by_case.sum(0)
    measures: dict[str, dict[str, Any]] = {
        name: {"values": [estimate(own) for own in values.T]} for name, values in drawn.items()
    }
    for name, (part, whole) in _fractions(by_case).items():
        measures[name] |= {"counts": part.sum(0).astype(int).tolist(), "of": whole.sum(0).astype(int).tolist()}
        measures[name]["cases"] = int(whole.any(1).sum())
    measures["quadratic_kappa"]["cases"] = measures["agreement"]["cases"]
    result = {"count": int(total[-1].sum()), "cases": len(names), "measures": measures}
    if len(total) == 1:
        return result
    for name, by_chance in _measures(_swapped(by_case)).items():
        difference = estimate(drawn[name][:, 1] - drawn[name][:, 0])
        measures[name] |= {"difference": difference, "p": _p_value(difference["value"], np.diff(by_chance)[:, 0])}
        measures[name]["verdict"] = _verdict(measures[name], name in ERRORS)
    return result | {"verdict": _overall_verdict(measures)}


def _fractions(counts: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    benign, tumor, classed = counts[..., 0, :], counts[..., 1:, :], counts[..., :-1, :]
    return {
        "missed_cancers": (tumor[..., 0].sum(-1), tumor.sum((-2, -1))),
        "false_alarms": (benign[..., 1:].sum(-1), benign.sum(-1)),
        "agreement": (classed.trace(0, -2, -1), classed.sum((-2, -1))),
    }


def _measures(counts: np.ndarray) -> dict[str, np.ndarray]:
    shares = {name: ratio(*fraction) for name, fraction in _fractions(counts).items()}
    return shares | {"quadratic_kappa": kappa(counts[..., :-1, :], quadratic=True)}


def _swapped(by_case: np.ndarray) -> np.ndarray:
    """The two models' totals, many times over, with their calls exchanged in a random half of the cases."""
    changes, repeats = np.unique(by_case[:, 1] - by_case[:, 0], axis=0, return_counts=True)
    generator, moved = np.random.default_rng(0), np.zeros((_SWAPS, *changes.shape[1:]))
    for change, count in zip(changes, repeats, strict=True):
        moved += generator.binomial(count, 0.5, (_SWAPS, 1, 1)) * change
    return by_case.sum(0) + np.stack([moved, -moved], axis=1)


def _p_value(difference: float, by_chance: np.ndarray) -> float:
    if np.isnan(difference):
        return np.nan
    # Rounding must not make an equal difference look smaller.
    return float((1 + np.sum(~(np.abs(by_chance) < abs(difference) - 1e-9))) / (1 + len(by_chance)))


def _verdict(measure: dict[str, Any], is_error: bool) -> str:
    """A bootstrap's interval is too narrow where few cases differ, so the permutation test must agree with it."""
    difference = measure["difference"]
    excludes_zero = difference["low"] > 0 or difference["high"] < 0
    if excludes_zero and measure["p"] < SIGNIFICANCE:
        return "better" if (difference["value"] < 0) == is_error else "worse"
    return "too few cases" if excludes_zero or measure["cases"] < FEW_CASES else "no clear difference"


def _overall_verdict(measures: dict[str, dict[str, Any]]) -> str:
    """A model that misses more cancers is never called better, however few they are."""
    verdicts = {measure["verdict"] for measure in measures.values()}
    if "better" in verdicts:
        misses_more = measures["missed_cancers"]["difference"]["value"] > 0
        return "mixed" if misses_more or "worse" in verdicts else "better"
    if "worse" in verdicts:
        return "worse"
    is_open = any(measure["verdict"] == "too few cases" and measure["cases"] for measure in measures.values())
    return "too few cases" if is_open else "no better"

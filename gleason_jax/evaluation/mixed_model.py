"""Logistic regression with crossed random intercepts, by GPBoost's Laplace approximation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from gleason_jax.common.extras import needing_extra

# A value for each read, and the levels with the baseline first.
Factor = tuple[np.ndarray, Sequence[str]]


def odds_ratios(
    is_correct: np.ndarray, factors: Mapping[str, Factor], readers: np.ndarray, slides: np.ndarray
) -> dict[str, Any]:
    """`effects` has each level's odds ratio with its Wald interval, and each factor's likelihood-ratio p-value."""
    if problem := _problem(is_correct, factors, readers, slides):
        return {"effects": {}, "not_fitted": problem}
    groups = np.stack([np.unique(names, return_inverse=True)[1] for names in (readers, slides)], axis=1)
    coefficients, errors, misfit = _fit(is_correct, _design(factors, len(readers)), groups)
    effects, estimates = {}, zip(coefficients[1:], errors[1:], strict=True)
    for name, (_, (baseline, *levels)) in factors.items():
        others = {other: factor for other, factor in factors.items() if other != name}
        *_, reduced_misfit = _fit(is_correct, _design(others, len(readers)), groups)
        ratios = {
            level: dict(
                zip(
                    ("value", "low", "high"),
                    np.exp(value + error * stats.norm.ppf([0.5, 0.025, 0.975])).tolist(),
                    strict=True,
                )
            )
            for level, (value, error) in zip(levels, estimates, strict=False)
        }
        p = float(stats.chi2.sf(2 * (reduced_misfit - misfit), len(levels)))
        effects[name] = {"baseline": baseline, "odds_ratios": ratios, "p": p}
    return {"effects": effects}


def _problem(
    is_correct: np.ndarray, factors: Mapping[str, Factor], readers: np.ndarray, slides: np.ndarray
) -> str | None:
    if len(set(readers)) < 2 or len(set(slides)) < 2 or not factors:
        return "It needs two readers, two slides, and something that differs between the reads."
    for name, (values, levels) in factors.items():
        for level in levels:
            if len(set(is_correct[values == level])) < 2:
                return f"The reads with {name} {level} are all right or all wrong, so their odds ratio is not finite."
    design = _design(factors, len(readers))
    return (
        "The effects cannot be told apart in these reads." if np.linalg.matrix_rank(design) < design.shape[1] else None
    )


def _design(factors: Mapping[str, Factor], reads: int) -> np.ndarray:
    indicators = [values == level for values, levels in factors.values() for level in levels[1:]]
    return np.stack([np.ones(reads), *indicators], axis=1)


def _fit(is_correct: np.ndarray, design: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The coefficients, their standard errors, and the negative log-likelihood."""
    with needing_extra("study", "A mixed model"):
        import gpboost
    model = gpboost.GPModel(
        group_data=groups, likelihood="bernoulli_logit", matrix_inversion_method="cholesky", num_parallel_threads=1
    )
    model.fit(is_correct.astype(float), design, params={"delta_rel_conv": 1e-10})
    coefficients, errors = np.asarray(model.get_coef(std_err=True))
    return coefficients, errors, float(model.get_current_neg_log_likelihood())

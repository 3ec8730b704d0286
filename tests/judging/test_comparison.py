"""The statistics by which one model is called better than another."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from gleason_jax.grading.comparison import compare, tally
from gleason_jax.reports.comparison import conclusion, table


def compared(*groups, cases=None):
    """Each group is a number of slides, their reference grade, and each model's grade."""
    slides = [grades for count, *grades in groups for _ in range(count)]
    tallies = np.array([[tally([reference], [call], 5) for call in calls] for reference, *calls in slides])
    return compare(tallies, cases or list(map(str, range(len(slides)))))


def test_the_figures_are_those_of_independent_implementations():
    generator = np.random.default_rng(0)
    reference = generator.integers(5, size=400)
    first, second = (
        (reference + generator.normal(0, noise, 400)).round().clip(0, 4).astype(int) for noise in (0.8, 0.7)
    )
    found = compared(*zip([1] * 400, reference, first, second, strict=True))["measures"]
    kappas = [cohen_kappa_score(reference, called, weights="quadratic") for called in (first, second)]
    assert found["quadratic_kappa"]["difference"]["value"] == pytest.approx(kappas[1] - kappas[0])
    assert found["missed_cancers"]["counts"] == [np.sum((reference > 0) & (called == 0)) for called in (first, second)]
    gains = (second == reference) * 1.0 - (first == reference)
    interval = stats.bootstrap([gains], np.mean, method="percentile", random_state=0).confidence_interval
    assert [found["agreement"]["difference"][end] for end in ("low", "high")] == pytest.approx(interval, abs=0.011)
    mcnemar = stats.binomtest(int(np.sum(gains > 0)), int(np.sum(gains != 0))).pvalue
    assert found["agreement"]["p"] == pytest.approx(mcnemar, abs=0.015)


@pytest.mark.parametrize(
    ("groups", "verdict", "words"),
    [
        ([(40, 0, 0, 0), (30, 2, 2, 2), (9, 2, 0, 2)], "better", "B is better than A in missed cancers, agreement and"),
        ([(40, 0, 0, 0), (30, 2, 2, 2), (9, 2, 2, 0)], "worse", "It misses more cancer: 9 against 0"),
        ([(40, 0, 0, 0), (30, 2, 2, 2), (4, 2, 1, 2), (4, 2, 2, 1)], "no better", "B is no better than A"),
        ([(40, 0, 0, 0), (30, 2, 1, 1)], "no better", "B is no better than A"),
        ([(40, 0, 0, 0), (8, 1, 1, 1)], "too few cases", "too few cases to tell"),
        # The interval excludes 0, and yet five coins fall alike once in 16 times.
        ([(40, 0, 0, 0), (30, 2, 2, 2), (5, 2, 0, 2)], "too few cases", "too few cases to tell"),
        ([(30, 0, 1, 0), (30, 2, 2, 2), (1, 4, 4, 0)], "mixed", "It misses more cancer: 1 against 0"),
        ([(20, 0, 0, 1), (20, 1, 0, 1)], "mixed", "and worse in benign called tumor"),
        ([(30, 0, 0, 0)], "no better", "nothing is known of missed cancers"),
    ],
)
def test_verdicts(groups, verdict, words):
    found = compared(*groups)
    assert found["verdict"] == verdict and words in conclusion(found, "A", "B")
    assert "nan" not in str(table(found, "AB")).replace("Benign", "")


def test_the_slides_of_one_case_are_one_piece_of_evidence():
    groups = (12, 2, 0, 2), (30, 2, 2, 2), (30, 0, 0, 0)
    assert compared(*groups)["verdict"] == "better"
    assert compared(*groups, cases=["one"] * 12 + list(map(str, range(60))))["verdict"] == "no better"


def test_tumor_of_no_stated_class_can_only_be_missed():
    found = compare(np.array([[tally([4, 4, 1], [0, 2, 1], 4)]]), ["case"])["measures"]
    assert (found["missed_cancers"]["of"], found["missed_cancers"]["counts"]) == ([3], [1])
    assert (found["agreement"]["of"], found["agreement"]["counts"]) == ([1], [1])


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 12), *[st.integers(0, 4)] * 3), min_size=1, max_size=6))
def test_exchanging_the_models_mirrors_every_difference(groups):
    one, other = compared(*groups), compared(*((count, truth, b, a) for count, truth, a, b in groups))
    for name, measure in one["measures"].items():
        ours, mirrored = measure["difference"], other["measures"][name]["difference"]
        np.testing.assert_allclose([ours["value"], ours["low"]], [-mirrored["value"], -mirrored["high"]], atol=1e-9)
    assert {one["verdict"], other["verdict"]} not in ({"better"}, {"worse"})

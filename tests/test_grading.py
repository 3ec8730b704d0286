import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import SVC

from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.grading import metrics
from gleason_jax.grading.features import slide_features
from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.isup import gleason_score, grade_group
from gleason_jax.grading.svm import fit_svm
from gleason_jax.grading.thresholds import Thresholds, cell_classes


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ((0.21, 0.79, 0, 0), "non-tumor"),
        ((0.2, 0.8, 0, 0), "GP3"),
        ((0.1, 0.35, 0.55, 0), "GP3"),
        ((0.1, 0.3, 0.6, 0), "GP4"),
        ((0, 0.07, 0, 0.93), "GP3"),
        ((0, 0.05, 0, 0.95), "GP5"),
        ((0, 0, 0.11, 0.89), "GP4"),
        ((0, 0.01, 0.08, 0.91), "GP5"),
    ],
)
def test_the_papers_thresholds(probabilities, expected):
    assert CLASSES[cell_classes(np.array([probabilities]), Thresholds())[0]] == expected


@pytest.mark.parametrize(
    ("shares", "score", "group"),
    [
        ((0, 0, 0), None, 0),
        ((1, 0, 0), (3, 3), 1),
        ((0.99, 0.01, 0), (3, 4), 2),
        ((0.19, 0.81, 0), (4, 3), 3),
        ((0.04, 0.96, 0), (4, 4), 4),
        ((0.6, 0.39, 0.01), (3, 5), 4),
        ((0.3, 0.04, 0.66), (5, 3), 4),
        ((0.3, 0.69, 0.01), (4, 5), 5),
    ],
)
def test_the_isup_rule(shares, score, group):
    assert (gleason_score(shares), grade_group(gleason_score(shares))) == (score, group)


def test_the_six_features():
    probabilities = np.array(
        [(0.9, 0.1, 0, 0)] * 6 + [(0.05, 0.95, 0, 0)] * 2 + [(0.1, 0, 0.9, 0), (0.02, 0, 0.02, 0.96)]
    )
    features = slide_features(probabilities, cell_classes(probabilities, Thresholds()))
    np.testing.assert_allclose(features, [0.6, 0.25, 0.25, 0.02, 0.9, 0.96])


@given(st.integers(0, 1000), st.integers(1, 120), st.integers(2, 4))
def test_repeating_a_section_changes_no_feature(seed, cells, copies):
    once = np.random.default_rng(seed).dirichlet([0.3] * 4, cells)
    features = [slide_features(p, cell_classes(p, Thresholds())) for p in (once, np.tile(once, (copies, 1)))]
    np.testing.assert_allclose(*features)


@pytest.mark.parametrize("grades", [[0, 1, 2, 3, 4], [0, 2, 3], [1, 4]])
def test_the_stored_svm_equals_scikit_learn(grades):
    generator = np.random.default_rng(0)
    labels = generator.choice(grades, 300)
    features, unseen = generator.normal(labels[:, None] / 5, 0.3, (300, 6)), generator.random((50, 6))
    expected = CalibratedClassifierCV(SVC(C=100, gamma=0.25), cv=10, ensemble=False).fit(features, labels)
    np.testing.assert_allclose(
        fit_svm(features, labels).probabilities(unseen)[:, grades], expected.predict_proba(unseen), atol=1e-9
    )


def test_without_an_svm_the_rule_grades():
    grading = grade_cells(np.eye(4)[[0] * 5 + [1] + [2] * 4], Thresholds(), None)
    assert (grading.grade, grading.rule_score, grading.tumor_pct, grading.gp4_pct) == ("GG3", "4+3", 50, 80)


@given(st.integers(0, 1000))
def test_kappa_and_auc_equal_scikit_learn(seed):
    one, other = np.random.default_rng(seed).integers(4, size=(2, 60))
    expected = sklearn_metrics.cohen_kappa_score(one, other, labels=range(4), weights="quadratic")
    assert metrics.quadratic_kappa(one, other) == pytest.approx(expected)
    assert metrics.auc(one > 1, other) == pytest.approx(sklearn_metrics.roc_auc_score(one > 1, other))


def test_intervals_draw_whole_cases():
    values = np.repeat([0.0, 1.0] * 5, 40)
    by_case, by_row = (
        metrics.bootstrap(lambda rows: values[rows].mean(), cases) for cases in (np.arange(400) // 40, np.arange(400))
    )
    assert by_case["low"] < 0.3 < 0.4 < by_row["low"] < by_case["value"] == 0.5

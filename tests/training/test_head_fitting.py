"""The frozen teacher's head, on made-up features."""

import numpy as np
import pytest
from scipy.special import softmax

from gleason_jax.slides.labels import Label
from gleason_jax.training.recipe import Head
from gleason_jax.training.teachers.head_fitting import fit_head


def cells(labels, seed, site=None):
    """The first features tell the classes apart. The last is the site's look, which by default gives tumor away."""
    features = np.random.default_rng(seed).normal(0, 1, (len(labels), 40))
    features[np.arange(len(labels)), labels] += 4
    features[:, -1] += 8 * (labels > 0 if site is None else site)
    return np.float32(features + 100)


def answers(head, features):
    return softmax(features @ head["head.kernel"] + head["head.bias"], axis=1)


def fitted(classes, labels=None, shifts=(), **settings):
    labels, shifts = classes if labels is None else labels, np.reshape(shifts, (-1, 40))
    return fit_head(cells(classes, 0), labels, np.ones(len(classes)), shifts, Head(ridge=0.2, **settings))


def test_it_ignores_what_altered_views_change_and_stays_as_sure_as_it_is_right():
    classes, shifts = np.arange(2000) % 4, np.outer(np.random.default_rng(1).normal(0, 8, 100), np.eye(40)[-1])
    elsewhere = cells(classes, 2, site=1)
    fooled, steady = (answers(fitted(classes, shifts=shifts, invariance=held), elsewhere) for held in (0, 10))
    assert (fooled.argmax(1) == classes)[classes == 0].mean() < 0.6
    assert (steady.argmax(1) == classes)[classes == 0].mean() > 0.95
    assert steady.max(1).mean() == pytest.approx((steady.argmax(1) == classes).mean(), abs=0.02)


def test_tumor_of_no_pattern_is_tumor_and_gets_the_pattern_that_it_looks_like():
    classes = np.arange(2000) % 4
    labels = np.where((classes > 0) & (np.arange(2000) > 400), Label.TUMOR, classes)
    assert (answers(fitted(classes, labels), cells(classes, 1)).argmax(1) == classes).mean() > 0.95


@pytest.mark.parametrize("labels", [(0, 1), (0, Label.TUMOR), (0, 1, 2)])
def test_a_pattern_that_the_data_lacks_does_not_disturb_it(labels):
    labels = np.resize(labels, 600)
    classes = np.where(labels == Label.TUMOR, 1, labels)
    called = answers(fitted(classes, labels), cells(classes, 1)).argmax(1)
    assert ((called > 0) == (classes > 0)).mean() > 0.99 and (called == classes)[labels < Label.TUMOR].mean() > 0.95

"""Solves for a linear head that tells the classes apart, and ignores what another lab's look does to the features.

First come a few directions, as in regularized discriminant analysis. A softmax is then fitted on those alone, so
however strongly the directions are held back, the probabilities stay as sure as the data allows.
"""

import numpy as np
from scipy import linalg, optimize
from scipy.special import softmax

from gleason_jax.common.vocabulary import CLASSES, GP3
from gleason_jax.networks.weights import Weights
from gleason_jax.slides.labels import Label
from gleason_jax.training.recipe import Head

_RIDGE_FEATURES = 384
# Keeps the softmax finite where a class is absent, or is told apart without a mistake.
_SOFTMAX_DECAY = 1e-4
# The classes that each label allows.
_ALLOWED = np.vstack([np.eye(len(CLASSES), dtype=bool), np.arange(len(CLASSES)) >= GP3])


def fit_head(features: np.ndarray, labels: np.ndarray, weights: np.ndarray, shifts: np.ndarray, head: Head) -> Weights:
    """`head.kernel` and `head.bias` for cells' float32 `features`, with a `Label` and a weight each.

    `shifts` are changes of features, a row each, that should not change an answer.
    """
    weights = (weights / weights.sum()).astype(np.float32)
    mean = weights @ features
    centered = features - mean
    covariance = (centered.T * weights @ centered).astype(float)
    ridge = head.ridge * len(mean) / _RIDGE_FEATURES * (covariance.diagonal() + 1e-8)
    unwanted = covariance + head.invariance * (shifts.T @ shifts) / max(len(shifts), 1) + np.diag(ridge)
    directions = linalg.solve(unwanted, centered.T @ _contrasts(labels, weights), assume_a="pos")
    directions /= np.sqrt((directions * (covariance @ directions)).sum(0)) + 1e-12
    kernel, bias = _fit_softmax(centered @ directions.astype(np.float32), labels, weights)
    kernel = directions @ kernel
    return {"head.kernel": kernel.astype(np.float32), "head.bias": (bias - mean @ kernel).astype(np.float32)}


def _contrasts(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`[cells, 4]` weighted targets: tumor against non-tumor, and each pattern against the other patterns."""
    has_pattern = (labels >= Label.GP3) & (labels < Label.TUMOR)
    is_pattern = labels[:, None] == np.arange(GP3, len(CLASSES))
    shares = weights @ is_pattern / max(weights @ has_pattern, 1e-12)
    targets = np.column_stack([labels != Label.NON_TUMOR, is_pattern - has_pattern[:, None] * shares])
    return (targets * weights[:, None]).astype(np.float32)


def _fit_softmax(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of least cross-entropy. Tumor of no stated pattern asks only for the patterns' sum."""
    inputs, allowed = np.column_stack([scores, np.ones(len(scores))]), _ALLOWED[labels]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        chances = softmax(inputs @ flat.reshape(-1, len(CLASSES)), axis=1) + 1e-100
        right = (chances * allowed).sum(1, keepdims=True)
        gradient = inputs.T * weights @ (chances - chances * allowed / right)
        return _SOFTMAX_DECAY * flat @ flat - weights @ np.log(
            right[:, 0]
        ), 2 * _SOFTMAX_DECAY * flat + gradient.ravel()

    start = np.zeros(inputs.shape[1] * len(CLASSES))
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x.reshape(-1, len(CLASSES))
    return found[:-1], found[-1]

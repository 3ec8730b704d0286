"""The six numbers that stand for a heatmap."""

import numpy as np

from gleason_jax.vocabulary import CLASSES, GP3, GP4, GP5, NON_TUMOR

FEATURE_COUNT = 6


def pattern_shares(classes: np.ndarray) -> np.ndarray:
    """The shares of the tumor cells that are GP3, GP4 and GP5; zeros if there is no tumor."""
    counts = np.bincount(classes, minlength=len(CLASSES))[GP3:]
    return counts / max(int(counts.sum()), 1)


def slide_features(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Non-tumor share; GP4 and GP5 shares of the tumor; lowest p(non-tumor); 98th percentiles of p(GP4), p(GP5)."""
    # This kind of percentile stays the same when a section is repeated on the slide.
    highs = np.percentile(probabilities[:, [GP4, GP5]], 98, axis=0, method="inverted_cdf")
    lowest = probabilities[:, NON_TUMOR].min()
    return np.array([np.mean(classes == NON_TUMOR), *pattern_shares(classes)[1:], lowest, *highs], np.float64)

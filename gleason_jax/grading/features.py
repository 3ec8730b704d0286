"""The six numbers that stand for a heatmap."""

import numpy as np

from gleason_jax.common.vocabulary import CLASSES, GP3, GP4, GP5, NON_TUMOR

FEATURE_COUNT = 6
_PERCENTILE = 98


def pattern_shares(classes: np.ndarray) -> np.ndarray:
    """The shares of the tumor cells that are GP3, GP4 and GP5; zeros if there is no tumor."""
    counts = np.bincount(classes, minlength=len(CLASSES))[GP3:]
    return counts / max(int(counts.sum()), 1)


def slide_features(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Non-tumor share; GP4 and GP5 shares of the tumor; lowest p(non-tumor); 98th percentiles of p(GP4), p(GP5)."""
    # This kind of percentile stays the same when a section is repeated on the slide.
    highs = np.percentile(probabilities[:, [GP4, GP5]], _PERCENTILE, axis=0, method="inverted_cdf")
    lowest = probabilities[:, NON_TUMOR].min()
    return np.array([np.mean(classes == NON_TUMOR), *pattern_shares(classes)[1:], lowest, *highs], np.float64)


def features_at_shares(probabilities: np.ndarray, classes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`[n, 6]`: the features if the same tumor cells had these `[n, 2]` shares of GP4 and GP5, whatever they have."""
    is_tumor = classes != NON_TUMOR
    all_gp3 = probabilities.copy()
    all_gp3[is_tumor, GP4:] = 0
    features = np.tile(slide_features(all_gp3, np.minimum(classes, GP3)), (len(shares), 1))
    features[:, 1:3] = shares
    reaches_percentile = 100 * shares * is_tumor.mean() > 100 - _PERCENTILE
    features[:, 4:][reaches_percentile] = 1 - probabilities[:, NON_TUMOR].min()
    return features

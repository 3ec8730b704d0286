"""Heatmaps and second stages for tests that need no network."""

import numpy as np
from scipy import ndimage

from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.svm import Svm

GLASS = -1
SURE = np.eye(4) * 0.98 + 0.005


def heatmap_of(classes, cells=SURE):
    """From a grid of classes, in which `GLASS` is no tissue."""
    probabilities = np.where(np.asarray(classes)[..., None] == GLASS, np.nan, cells[classes])
    return Heatmap(probabilities.astype(np.float32), (256.0, 256.0))


def core(*patches, length=100):
    """The classes of a benign core of 6 rows, with each (class, rows, columns) painted on it."""
    classes = np.zeros((6, length), int)
    for painted, rows, columns in patches:
        classes[rows, columns] = painted
    return classes


def random_cells(generator, classes):
    """Probabilities that the paper's thresholds give these classes, some of them barely."""
    classes = np.asarray(classes)
    patterns = 0.96 * np.eye(3)[classes.clip(1) - 1] + 0.04 * generator.dirichlet([1] * 3, classes.shape)
    benign = generator.uniform(0, 1, classes.shape) ** 8
    benign = np.where(classes > 0, 0.19 * generator.random(classes.shape), 1 - 0.79 * benign)[..., None]
    return np.concatenate([benign, (1 - benign) * patterns], axis=-1)


def random_heatmap(generator):
    """Pieces of tissue with foci of every size. Amounts near the limits of the decision are common."""
    shape = generator.integers(3, 30, 2)

    def patches(share):
        return (field := ndimage.gaussian_filter(generator.random(shape), generator.choice([0, 0.7, 2]))) < np.quantile(
            field, share
        )

    tumor = patches(generator.choice([0, 0.01, 0.03, 0.08, 0.3, 0.9]))
    gp4, gp5 = (patches(generator.choice([0, 0, 0.01, 0.04, 0.08, 0.5, 0.96])) for _ in range(2))
    probabilities = random_cells(generator, tumor * np.where(gp5, 3, 1 + gp4))
    probabilities[patches(generator.choice([0, 0.3, 0.6]))] = np.nan
    return Heatmap(probabilities.astype(np.float32), (256.0, 256.0))


def random_svm(generator):
    """It follows no order of the grades, and may know only some of them."""
    grades = np.sort(generator.choice(5, generator.choice([2, 3, 5, 5, 5]), replace=False))
    pairs = len(grades) * (len(grades) - 1) // 2
    return Svm(
        grades=grades,
        gamma=generator.choice([0.25, 4, 30], 1),
        support_vectors=generator.random((40, 6)) ** 3,
        coefficients=generator.normal(0, 30, (pairs, 40)),
        intercepts=generator.normal(0, 0.1, pairs),
        calibration=generator.normal(0, 3, (len(grades) if len(grades) > 2 else 1, 2)),
    )


def svm_for(grade):
    """It believes in one grade, whatever it is shown."""
    offsets = np.where(np.arange(5) == grade, -5.0, 5.0)
    arrays = np.zeros((1, 6)), np.zeros((10, 1)), np.zeros(10), np.stack([np.zeros(5), offsets], axis=1)
    return Svm(np.arange(5), np.ones(1), *arrays)

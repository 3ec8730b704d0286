"""The frozen teacher: a head that learns from an encoder's stored features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jax.experimental import multihost_utils
from scipy.special import softmax

from gleason_jax.networks.weights import Weights
from gleason_jax.training.bags.kinds import has_bags
from gleason_jax.training.bags.rounds import ROUNDS_FROM_NOTHING, label_bags
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.sheets import draw_weights
from gleason_jax.training.recipe import Teacher
from gleason_jax.training.teachers.features import FeatureCache
from gleason_jax.training.teachers.head_fitting import fit_head
from gleason_jax.training.workspace import Workspace

# A head learns from about so many cells and shifts at most, however much data there is.
_MOST_CELLS, _MOST_SHIFTS = 50_000, 20_000
_CELLS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class TrainedHead:
    """A `Classifier` of images whose features are stored. It is in NumPy, because they have every number of cells."""

    # `head.kernel` and `head.bias`.
    weights: Weights
    features: FeatureCache

    def __call__(self, image: StoredImage) -> np.ndarray:
        stored, kernel, bias = self.features.read(image), self.weights["head.kernel"], self.weights["head.bias"]
        parts = np.array_split(stored, len(stored) // _CELLS_AT_ONCE + 1)
        return softmax(np.concatenate([part.astype(np.float32) @ kernel + bias for part in parts]), axis=1)


def train_head(
    name: str, images: Sequence[StoredImage], features: FeatureCache, workspace: Workspace, teacher: Teacher, seed: int
) -> TrainedHead:
    """Fits a head to the images' labels, or loads it. With bags, a new head is fitted in each round of labelling."""
    features.fill(images, workspace.on_progress)

    def fit(_folder: Path) -> Weights:
        # No process may find the result of a quicker one, and leave that one waiting for it.
        multihost_utils.sync_global_devices(name)
        generator, head = np.random.default_rng(seed), None
        shifts, rounds = _shifts(images, features, generator), ROUNDS_FROM_NOTHING if has_bags(images) else 1
        for number in range(rounds):
            labelled = label_bags(images, workspace.taught_folder, head, seed + number)
            head = TrainedHead(
                fit_head(*_cells(labelled, features, teacher, generator), shifts, teacher.head), features
            )
            workspace.on_progress(f"{name}-head", number + 1, rounds)
        assert head
        return head.weights

    return TrainedHead(workspace.finished_or_trained(workspace.weights_file(f"{name}-head"), fit), features)


def _shifts(images: Sequence[StoredImage], features: FeatureCache, generator: np.random.Generator) -> np.ndarray:
    found, count = [], 0
    for number in generator.permutation(len(images)):
        found.append(features.shifts(images[number]))
        if (count := count + len(found[-1])) >= _MOST_SHIFTS:
            break
    return np.concatenate(found, dtype=np.float32)


def _cells(
    images: Sequence[StoredImage], features: FeatureCache, teacher: Teacher, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, labels and weights. Each label of each image weighs as much as a fine-tuning would draw it."""
    choices, shares = draw_weights(images, teacher.stage.sampling)
    drawn = []
    for (label, image), share in zip(choices, shares / shares.sum(), strict=True):
        cells = np.flatnonzero(image.cell_labels[image.is_tissue] == label)
        drawn.append(features.read(image)[generator.permutation(cells)[: math.ceil(share * _MOST_CELLS)]])
    counts = np.array(list(map(len, drawn)))
    labels = np.repeat([label for label, _ in choices], counts)
    return np.concatenate(drawn, dtype=np.float32), labels, np.repeat(shares / np.maximum(counts, 1), counts)

"""The frozen teacher: a head that learns from an encoder's stored features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from scipy.special import softmax

from gleason_jax.networks.network import Network
from gleason_jax.networks.vit.classifiers import FeatureHead
from gleason_jax.networks.weights import Weights
from gleason_jax.slides.labels import Label
from gleason_jax.training.bags.kinds import has_bags
from gleason_jax.training.bags.rounds import ROUNDS_FROM_NOTHING, Classifier, label_bags
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.sheets import draw_weights
from gleason_jax.training.loop import Feed, Task
from gleason_jax.training.losses import cross_entropy
from gleason_jax.training.optimizers import build_optimizer
from gleason_jax.training.recipe import Teacher
from gleason_jax.training.teachers.features import FeatureCache
from gleason_jax.training.workspace import Workspace

# The cells that a head learns from are drawn once, so that each image's features are read once.
_MOST_CELLS = 50_000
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
    """Trains a head on the images' labels. With bags, a new head is trained in each round of labelling."""
    features.fill(images, workspace.on_progress)
    classify = None
    for number in range(ROUNDS_FROM_NOTHING if has_bags(images) else 1):

        def task(last: Classifier | None = classify, seed: int = seed + number) -> Task:
            return _task(label_bags(images, workspace.taught_folder, last, seed), features, teacher, seed)

        head = FeatureHead(features.width)
        workspace.run_task(f"{name}-head{number + 1}", head, task)
        classify = TrainedHead(head.folded(), features)
    assert classify
    return classify


def _task(images: Sequence[StoredImage], features: FeatureCache, teacher: Teacher, seed: int) -> Task:
    head, generator = teacher.head, np.random.default_rng(seed)
    choices, weights = draw_weights(images, teacher.stage.sampling)
    counts = generator.multinomial(min(_MOST_CELLS, head.steps * head.batch), weights / weights.sum())
    drawn = []
    for (label, image), count in zip(choices, counts, strict=True):
        if count:
            cells = np.flatnonzero(image.cell_labels[image.is_tissue] == label)
            drawn.append(features.read(image)[generator.choice(cells, count)])
    pool, labels = np.concatenate(drawn), np.repeat([label for label, _ in choices], counts)

    def batches(steps: range, part: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for step in steps:
            chosen = np.random.default_rng([seed, step]).integers(len(pool), size=head.batch)[part]
            yield pool[chosen], labels[chosen]

    return Task(_loss, build_optimizer(head.optimizer, head.steps), Feed(batches, head.batch, head.steps, seed))


def _loss(
    head: Network, _teachers: Sequence[Network], batch: tuple[jax.Array, jax.Array], _key: jax.Array
) -> jax.Array:
    features, labels = batch
    return (cross_entropy(head(features)) * jax.nn.one_hot(labels, Label.UNLABELLED)).sum(-1).mean()

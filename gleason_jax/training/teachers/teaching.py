"""Trains a fold's teachers, and gives what they have for its students."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.networks.network import Network
from gleason_jax.networks.resnet import ResNet18, load_torch_weights
from gleason_jax.slides.labels import Label
from gleason_jax.training.bags.kinds import bag_of, has_bags
from gleason_jax.training.bags.rounds import Classifier, label_bags
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.loop import Task
from gleason_jax.training.precision import compute_type
from gleason_jax.training.recipe import Recipe, ResNetTeacher, Teacher
from gleason_jax.training.teachers import fine_tuned
from gleason_jax.training.teachers.choice import is_frozen
from gleason_jax.training.teachers.features import FeatureCache
from gleason_jax.training.teachers.frozen import train_head
from gleason_jax.training.workspace import Workspace

# With bags, a fine-tuned teacher first learns a frozen head's labels, and then its own.
FINE_TUNING_ROUNDS = 2


@dataclass(frozen=True)
class Teaching:
    """The images for the students, with the labels that the teachers gave, and the networks to ask at each step."""

    images: Sequence[StoredImage]
    networks: Sequence[Network] = ()
    # The first encoder teacher's opinion of an image. A frozen one needs the image's features to be stored.
    classify: Classifier | None = None


def train_teachers(fold: int, images: Sequence[StoredImage], workspace: Workspace, recipe: Recipe) -> Teaching:
    """Trains the recipe's teachers on one fold's images, or loads them if they are trained."""
    teacher, name = recipe.teacher, f"fold{fold + 1}-teacher"
    seed = recipe.seed_of(name)
    if teacher is None:
        return Teaching(images)
    if isinstance(teacher, ResNetTeacher):
        network = ResNet18(load_torch_weights(teacher.weights), len(CLASSES), compute_type(recipe.precision))
        workspace.run_stage(name, network, teacher.stage, images, seed)
        return Teaching(images, [network])
    classify = None
    if is_frozen(teacher) or has_bags(images):
        features = FeatureCache(workspace.cells_folder, teacher, recipe)
        classify = train_head(name, images, features, workspace, teacher, seed)
    if classify and is_frozen(teacher):
        folder, share = workspace.taught_folder, teacher.head.share
        labelled = label_bags(images, folder, classify, seed)
        taught = [
            new if bag_of(old) else with_opinion(old, classify, share, folder)
            for old, new in zip(images, labelled, strict=True)
        ]
        return Teaching(taught, classify=classify)
    return _fine_tuned(name, images, classify, workspace, teacher, recipe)


def _fine_tuned(
    name: str,
    images: Sequence[StoredImage],
    first_opinion: Classifier | None,
    workspace: Workspace,
    teacher: Teacher,
    recipe: Recipe,
) -> Teaching:
    networks, classifiers = [], []
    for number in range(1, teacher.count + 1):
        seed, classify = recipe.seed_of(f"{name}{number}"), first_opinion
        network = fine_tuned.new_network(teacher, recipe.precision, seed)
        for turn in range(FINE_TUNING_ROUNDS if first_opinion else 1):
            task = functools.partial(_fine_tuning_task, teacher, images, classify, seed + turn, workspace)
            workspace.run_task(f"{name}{number}" + (f"-round{turn + 1}" if turn else ""), network, task)
            classify = fine_tuned.classifier_of(network)
        networks.append(network)
        classifiers.append(classify)
    labelled = label_bags(images, workspace.taught_folder, classifiers[0], recipe.seed_of(name))
    return Teaching(labelled, networks, classifiers[0])


def _fine_tuning_task(
    teacher: Teacher, images: Sequence[StoredImage], classify: Classifier | None, seed: int, workspace: Workspace
) -> Task:
    labelled = label_bags(images, workspace.taught_folder, classify, seed)
    return fine_tuned.fine_tuning_task(teacher, labelled, seed, workspace.worker_count)


def with_opinion(image: StoredImage, classify: Classifier, share: float, folder: Path) -> StoredImage:
    """Mixes the teacher's probabilities into the image's labels, which are then kept in `folder`.

    A cell has 8 × 8 labels, and its target is their mean. So `share` of them, and all that are missing, are drawn anew
    from the probabilities. They then follow every crop and zoom, and no step needs the encoder.
    """
    generator, labels = np.random.default_rng(zlib.crc32(image.key.encode())), np.array(image.labels)
    known, limits = labels[image.is_tissue], classify(image).cumsum(1)[:, None, None, :-1]
    drawn = (generator.random((*known.shape, 1), np.float32) > limits).sum(-1, np.uint8)
    is_replaced = (known == Label.UNLABELLED) | (generator.random(known.shape, np.float32) < share)
    labels[image.is_tissue] = np.where(is_replaced, drawn, known)
    return image.relabelled(labels, folder)

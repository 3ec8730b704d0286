"""A finished model of either kind as the teacher of `distill` or `search`."""

import numpy as np
from scipy.special import softmax

from gleason_jax.common.vocabulary import TrainingPrecision
from gleason_jax.models.model import Model
from gleason_jax.networks.network import Network
from gleason_jax.networks.vit.architecture import EncoderArchitecture
from gleason_jax.networks.vit.classifiers import EncoderClassifier
from gleason_jax.networks.xception.module import Xception
from gleason_jax.training.bags.refining import classifier_of
from gleason_jax.training.bags.rounds import Classifier
from gleason_jax.training.precision import compute_type
from gleason_jax.training.recipe import Reading
from gleason_jax.training.teachers import fine_tuned


class _ReadingForTwo(Reading):
    second_mpp: float

    @property
    def teacher_mpp(self) -> float:
        return self.second_mpp


def reading_for(student: Reading, teacher: Model) -> Reading:
    """How to store cells for both. An Xception's student takes its pixel size, and an encoder's keeps its own."""
    teacher.check_trained()
    settings = teacher.settings
    mpp = settings.mpp if settings.network == "xception" else student.mpp
    return _ReadingForTwo(mpp=mpp, stain_target=settings.stain_target, second_mpp=settings.mpp)


def networks_of(model: Model, precision: TrainingPrecision | None) -> list[Network]:
    """The members as Flax modules. An encoder takes sheets of any pixel size, if it is told their grid of cells."""
    architecture, dtype = model.settings.architecture, compute_type(precision)
    if isinstance(architecture, EncoderArchitecture):
        return [EncoderClassifier.of_member(architecture, member, dtype) for member in model.members]
    networks: list[Network] = [Xception(architecture, dtype=dtype) for _ in model.members]
    for network, member in zip(networks, model.members, strict=True):
        network.load_weights(member)
    return networks


def classifier_of_model(model: Model, precision: TrainingPrecision | None = None) -> Classifier:
    """The model's probabilities for a stored image. Unlike the engine, an encoder keeps its views inside a patch."""
    if not isinstance(architecture := model.settings.architecture, EncoderArchitecture):
        return classifier_of(model)
    networks = (EncoderClassifier.of_member(architecture, one, compute_type(precision)) for one in model.members)
    members = list(map(fine_tuned.classifier_of, networks))
    return lambda image: softmax(np.mean([np.log(member(image) + 1e-30) for member in members], axis=0), axis=1)

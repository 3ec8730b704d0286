"""The parts of a search with a teacher: inherited weights, and scoring."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import rel_entr, softmax

from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.networks.xception.forward import forward
from gleason_jax.networks.xception.module import Xception
from gleason_jax.networks.xception.supernet import Supernet, as_table
from gleason_jax.networks.xception.weights import fold_batch_norm
from gleason_jax.search import inheriting
from gleason_jax.search.costs import plain_with
from gleason_jax.search.exams import Exam
from gleason_jax.search.inheriting import Inheritance, can_inherit
from gleason_jax.search.settings import preset_for
from gleason_jax.search.teaching import Teaching
from gleason_jax.slides.labels import Label
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.workspace import Workspace
from tests import drawing
from tests.exports.models import teacher as encoder_model
from tests.training import lab

SHEETS = [drawing.texture(128, 128, seed, grain=2 + seed % 12) for seed in range(48)]
NARROW, WIDE = Architecture(plain_with(2), 1 / 64), Architecture(plain_with(2), 1 / 32)


def model_of(architecture, weights):
    return Model(ModelSettings(name="m", architecture=architecture, mpp=2, trained=True), (weights,))


def logits(architecture, weights):
    operations = inheriting._Watched(fold_batch_norm(architecture, weights))
    return np.stack(forward(operations, architecture.modules, inheriting._inputs(SHEETS[40:])))


@pytest.fixture(scope="module")
def teacher():
    """A wide network in which only as many channels as a narrow one has do anything, at random places."""
    weights, generator = dict(Xception(WIDE).weights()), np.random.default_rng(0)
    streams = {}
    for wide, narrow in zip(WIDE.layers[:-1], NARROW.layers, strict=False):
        module, _, number = wide.name.partition("_")
        is_stream = module in ("entry3", "exit") and number in ("2", "shortcut")
        key = "entry3" if number == "3" else module if is_stream else wide.name
        dead = streams.setdefault(key, generator.permutation(wide.outputs)[narrow.outputs :])
        weights[f"{wide.name}.norm.scale"] = np.where(np.isin(range(wide.outputs), dead), 0, 1.5).astype(np.float32)
    return model_of(WIDE, weights)


@pytest.fixture(scope="module")
def inheritance(teacher):
    return Inheritance(teacher, SHEETS[:40])


@pytest.mark.parametrize("kernels", [plain_with(2), (5, 3, 7, 0, 0, 7, 0, 5, 3, 0, 3, 7, 5)])
def test_a_student_with_room_for_the_teachers_working_channels_gives_its_answers(teacher, inheritance, kernels):
    student, expected = Architecture(kernels, NARROW.width), logits(WIDE, teacher.members[0])
    found = logits(student, model_of(student, inheritance.weights_for(student)).members[0])
    assert np.std(found - expected) < 0.15 * expected.std((0, 1, 2)).mean()


def test_inherited_shared_weights_start_as_one_function_for_all_kernel_sizes(inheritance):
    supernet, expected = Supernet(NARROW.width), logits(NARROW, inheritance.weights_for(NARROW))
    supernet.load_weights(inheritance.shared_weights(supernet, 0))
    large = Architecture((7, 5, 7, 5, 7, 3, 5, 0, 0, 7, 0, 5, 7), NARROW.width)
    np.testing.assert_allclose(logits(large, supernet.weights_of(large)), expected, atol=1e-4)
    supernet.shares[...] = jnp.asarray(as_table(large.kernels))
    supernet.eval()
    found = nnx.jit(lambda network, pixels: network(pixels))(supernet, np.stack(SHEETS[40:]))
    np.testing.assert_allclose(found, expected, atol=0.02 * expected.std())


def test_only_a_student_that_fits_into_its_teacher_inherits(teacher):
    assert [can_inherit(teacher, *size) for size in ((1 / 32, 2), (1 / 16, 2), (1 / 64, 1))] == [True, False, False]


def test_an_encoder_teaches_students_of_coarser_and_of_finer_pixels_than_its_own(tmp_path):
    architecture = encoder_model().settings.architecture.model_copy(update={"cell_px": 96, "view_px": 112})
    encoder = encoder_model().with_settings(architecture=architecture, mpp=architecture.mpp, context="window")
    for seed in range(2):
        drawing.write_slide(tmp_path / "slides" / f"{seed}.tif", drawing.biopsy(seed))
    settings = preset_for("tiny", encoder.settings).changed({"stage": {"steps": 1, "sampling": {"sheet_cells": 2}}})
    sources = find_sources([tmp_path / "slides"], DataOptions())
    teaching = Teaching(encoder, sources, Workspace(tmp_path / "run"), settings, DataOptions())
    coarse, fine = (teaching(settings.changed({"mpp": mpp})) for mpp in (2, 1))
    assert (coarse.training(0).pixels.shape, fine.training(0).pixels.shape) == ((128, 128, 3), (256, 256, 3))
    assert (coarse.training.stored_cell_px, fine.training.stored_cell_px) == (96, 128), "none are enlarged"
    assert [data.exam.images[0].cell_px for data in (coarse, fine)] == [64, 128] and not fine.inheritance
    assert coarse.training(0).answers.sum() >= 1
    np.testing.assert_allclose(coarse.training(0).answers, fine.training(0).answers, atol=0.1)


def test_marks_against_labels_and_against_a_teacher(tmp_path):
    images = lab.stored([lab.write_lab(tmp_path, 3)], tmp_path / "cells")
    labels = Exam.of_labels(images).labels.copy()
    labels[:2] = Label.TUMOR, Label.UNLABELLED
    given = np.tile([0.3, 0.5, 0.15, 0.05], (len(labels), 1))
    marks = Exam(images, labels).marks(given)
    known = labels[labels != Label.UNLABELLED]
    np.testing.assert_allclose(marks.divergences, -np.log(np.array([0.3, 0.5, 0.15, 0.05, 0.7])[known]))
    assert marks.is_right.tolist() == np.isin(known, (Label.GP3, Label.TUMOR)).tolist()

    answers = softmax(2 * np.random.default_rng(0).normal(size=given.shape), axis=1)
    exam = Exam.of_answers(images, answers, Thresholds(non_tumor=0.25))
    assert exam.marks(answers).figures() == pytest.approx({"divergence": 0, "agreement": 1}, abs=1e-5)
    expected = {"divergence": rel_entr(answers, given).sum(1).mean(), "agreement": (answers[:, 0] > 0.25).mean()}
    assert exam.marks(given).figures() == pytest.approx(expected), "the teacher's thresholds give the classes"
    assert exam.marks(answers).less(exam.blind_marks())["high"] < 0

"""The teacher that `train` leaves behind is a model like any other."""

import json
import shutil

import numpy as np
import pytest

from gleason_jax.common.errors import UsageError
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.models.folder import load_model
from gleason_jax.training import distillation, system
from gleason_jax.training.held_out import hold_out
from gleason_jax.training.teachers.features import FeatureCache
from gleason_jax.training.teachers.from_model import classifier_of_model, networks_of
from gleason_jax.training.teachers.frozen import TrainedHead
from gleason_jax.training.workspace import Workspace
from tests.command import rows, run
from tests.training import lab


def train_teachers_alone(table, recipe, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workspace, "run_stage", lambda *_: None)
        patch.setattr(system, "finish_model", lab.unmeasured)
        patch.setattr(system, "with_familiarity", lambda model, _images: model)
        workspace, images = lab.workspace_and_images(table, recipe, out)
        system.train_on_images(images, workspace, recipe)
    return workspace, images


@pytest.fixture(scope="module")
def taught(table, recipe, tmp_path_factory):
    readout = {"depths": (0.5, 1), "statistics": ("class", "mean", "spread")}
    recipe = recipe.changed({"teacher": {"cell_px": 32, "view_px": 48, "head": readout}, "composites": 0})
    return recipe, *train_teachers_alone(table, recipe, tmp_path_factory.mktemp("run") / "mine")


def test_a_frozen_teacher_grades_a_slide_as_it_classified_the_stored_cells(table, taught, tmp_path):
    recipe, workspace, images = taught
    teacher = load_model(workspace.teacher_folder)
    assert (teacher.settings.name, teacher.settings.network, len(teacher.members)) == ("mine-teacher", "vit", 1)
    assert "cc-by-nc-nd-4.0" in teacher.settings.licence and "cc-by-nc-nd-4.0" in teacher.settings.notice
    assert teacher.settings.provenance["held_out_slides"]["tumor_auc"] > 0.9
    assert all(teacher.settings.has_seen(image.fingerprint) for image in images)

    image = images[4]
    expected = TrainedHead(teacher.members[0], FeatureCache(workspace.cells_folder, recipe.teacher, recipe))(image)
    assert expected.std(0).max() > 0.3
    (stored,) = hold_out(teacher, "tissue", [image])
    np.testing.assert_allclose(stored.probabilities, expected, atol=0.03)
    np.testing.assert_allclose(classifier_of_model(teacher, "float32")(image), expected, atol=0.01)

    words = "grade", table.with_name("0.tif"), image.source.image, "--model", workspace.teacher_folder
    result = run(*words, "--out", tmp_path / "results")
    assert result.exit_code == 0, result.output
    benign, tumor = rows(tmp_path / "results")
    assert benign["grade"] == "non-tumor" != tumor["grade"]
    graded = Heatmap.load(tmp_path / "results" / tumor["heatmap"]).probabilities[tuple(stored.positions.T)]
    # The stored cells went through JPEG.
    assert np.abs(graded - expected).mean() < 0.03

    result = run(*words, "--out", tmp_path / "integers", "--precision", "int8")
    assert result.exit_code == 2 and "does not run in int8" in " ".join(result.output.split())


def test_a_fine_tuned_teacher_has_a_member_for_each_fold(table, recipe, tmp_path):
    recipe = recipe.changed({"teacher": {"frozen": False}, "composites": 0})
    workspace, _ = train_teachers_alone(table, recipe, tmp_path)
    teacher = load_model(workspace.teacher_folder)
    assert len(teacher.members) == 2 and "Not fit for use" in teacher.settings.notice
    for network, member in zip(networks_of(teacher, "float32"), teacher.members, strict=True):
        np.testing.assert_equal(network.member(), dict(member))
    assert (teacher.members[0]["head.kernel"] != teacher.members[1]["head.kernel"]).any()


def test_it_teaches_a_network_of_another_pixel_size(table, taught, tmp_path, monkeypatch):
    recipe, workspace, images = taught
    teacher, lessons = load_model(workspace.teacher_folder), []

    def stop_at_the_stage(_workspace, _name, _student, _stage, images, _seed):
        lessons.extend(images)
        raise InterruptedError

    monkeypatch.setattr(Workspace, "run_stage", stop_at_the_stage)
    unlabelled = table.with_name("unlabelled.csv")
    unlabelled.write_text("\n".join(["slide", *(f"{number}.tif" for number in range(5))]))
    with pytest.raises(InterruptedError):
        distillation.distill(teacher, [unlabelled], Workspace(tmp_path, workspace.cache), recipe)
    assert {image.cell_px for image in lessons} == {64}
    truth, found = (np.concatenate([i.cell_labels[i.is_tissue] for i in some]) for some in (images[:5], lessons))
    assert (truth == found)[truth < 4].mean() > 0.7


def test_what_needs_an_xception_says_so(table, taught, tmp_path):
    result = run("train", table, "--from", taught[1].teacher_folder, "--out", tmp_path)
    assert result.exit_code == 2 and "use the model that it taught" in " ".join(result.output.split())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda fields: fields.update(mpp=2), "cells of 32 px need"),
        (lambda fields: fields.update(network="xception"), "not that of the network"),
        (lambda fields: fields["architecture"]["readout"].update(statistics=["mean"]), "at head.kernel"),
        (lambda fields: fields["architecture"].update(view_px=50), "whole patches"),
        (lambda fields: fields["checksums"].update({"member_1.safetensors": "0"}), "is damaged"),
    ],
)
def test_a_folder_that_was_changed_is_refused(taught, tmp_path, change, cause):
    settings = shutil.copytree(taught[1].teacher_folder, tmp_path / "teacher") / "model.json"
    change(fields := json.loads(settings.read_text()))
    settings.write_text(json.dumps(fields))
    with pytest.raises(UsageError, match=cause):
        load_model(settings.parent)

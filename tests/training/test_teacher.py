import numpy as np
import pytest
import safetensors.numpy

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.resnet import load_torch_weights
from gleason_jax.training import workspace
from gleason_jax.training.presets import SMALL
from gleason_jax.training.teachers.teaching import train_teachers
from tests.training import lab


def test_other_weights_are_refused(tmp_path):
    safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "w.safetensors")
    with pytest.raises(UsageError, match="not a ResNet-18"):
        load_torch_weights(str(tmp_path / "w.safetensors"))


def narrow_resnet_weights():
    convolutions = {"conv1": ("bn1", (4, 3, 7, 7))}
    for stage, block in np.ndindex(4, 2):
        name = f"layer{stage + 1}.{block}"
        convolutions |= {f"{name}.conv{n}": (f"{name}.bn{n}", (4, 4, 3, 3)) for n in (1, 2)}
        convolutions[f"{name}.downsample.0"] = f"{name}.downsample.1", (4, 4, 1, 1)
    weights, generator = {}, np.random.default_rng(0)
    for name, (norm, shape) in convolutions.items():
        weights[f"{name}.weight"] = generator.normal(0, 0.2, shape)
        weights |= {
            f"{norm}.{array}": np.full(4, value)
            for array, value in {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}.items()
        }
    return weights


def test_a_teacher_is_fine_tuned_from_a_file_and_comes_back_from_its_folder(tmp_path):
    safetensors.numpy.save_file(narrow_resnet_weights(), tmp_path / "w.safetensors")
    stage = lab.RECIPE["refinement"] | {"steps": 20}
    recipe = SMALL.changed(
        {"precision": "float32", "teacher": {"weights": str(tmp_path / "w.safetensors"), "stage": stage}}
    )
    images, space = (
        lab.stored([lab.write_lab(tmp_path, 5)], tmp_path / "cells"),
        workspace.Workspace(tmp_path / "out", workers=0),
    )
    (trained,), (loaded,) = (train_teachers(0, given, space, recipe).networks for given in (images, []))
    assert np.abs(trained.weights()["head.kernel"]).max() > 0.01
    np.testing.assert_equal(loaded.weights(), trained.weights())

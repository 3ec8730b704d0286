"""PyTorch is too large for every test run, so the folder's graph is run here by ONNX Runtime."""

import json
import sys

import numpy as np
import pytest
from scipy.special import softmax

from gleason_jax.exports.onnx_file import onnx_model
from gleason_jax.exports.wsinfer import config, patch_model, patch_px, write_wsinfer
from gleason_jax.models.folder import load_any_model
from gleason_jax.slides.stain import TYPICAL_HE
from tests.assistant.conftest import classifier, small_imagenet  # noqa: F401
from tests.command import run
from tests.exports.models import xceptions
from tests.exports.scenes import scene
from tests.exports.test_onnx import KINDS, loaded


def patches(side=320):
    """With tissue in the middle, with tissue only beside it, and with none."""
    image = np.pad(scene(), ((64, 256), (64, 256), (0, 0)), "edge")
    return np.stack([image[:side, :side], image[64 : 64 + side, 192 : 192 + side], image[-side:, :side] * 0 + 240])


def as_wsinfer_gives(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2) / np.float32(255))


@pytest.mark.parametrize("kind", ["ensemble", "window", "teacher"])
def test_a_square_is_its_middle_cell_or_its_most_suspicious_one(kind):
    model, images = KINDS[kind](), patches()
    cells = loaded(onnx_model(model))(images).reshape(3, 25, 4)
    middle, worst = (softmax(loaded(patch_model(model, s))(as_wsinfer_gives(images)), 1) for s in ("cells", "tiles"))
    np.testing.assert_allclose(middle, cells[:, 12], atol=1e-5)
    np.testing.assert_allclose(worst, cells[range(3), cells[..., 0].argmin(1)], atol=1e-5)
    assert (middle[:, 0] == 1).tolist() == [False, True, True] and (worst[:, 0] == 1).tolist() == [False, False, True]


def test_a_classifiers_square_is_its_patch(classifier):  # noqa: F811
    model, images = load_any_model(classifier), patches(256)
    found = softmax(loaded(patch_model(model, "tiles"))(as_wsinfer_gives(images)), 1)
    np.testing.assert_allclose(found, loaded(onnx_model(model))(images), atol=1e-5)
    assert config(model, "tiles")["patch_size_pixels"] == 256


def test_the_config_has_what_wsinfers_schema_requires():
    found = json.loads(json.dumps(config(xceptions(), "cells")))
    facts = found.pop("gleason_jax")
    assert found == {
        "spec_version": "1.0",
        "architecture": "xception",
        "num_classes": 4,
        "class_names": ["non-tumor", "GP3", "GP4", "GP5"],
        "patch_size_pixels": 320,
        "spacing_um_px": 2.0,
        "transform": [{"name": "Resize", "arguments": {"size": 320}}, {"name": "ToTensor"}],
    }
    assert facts["licence"] == "MIT" and "--patch-overlap-ratio 0.8" in facts["squares"]


def test_another_models_folder_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text(theirs := '{"architecture": "resnet34"}')
    result = run("export", "starter", "--wsinfer", tmp_path)
    assert result.exit_code == 2 and "would be lost" in result.output
    assert (tmp_path / "config.json").read_text() == theirs


def test_without_pytorch_the_extra_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "gleason_jax.exports.torchscript", raising=False)
    result = run("export", "starter", "--wsinfer", tmp_path / "folder", "--onnx", tmp_path / "m.onnx")
    assert result.exit_code == 2 and "'wsinfer' extra" in result.output and not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
@pytest.mark.parametrize("squares", ["cells", "tiles"])
@pytest.mark.parametrize("kind", [*KINDS, "stain", "classifier"])
def test_torchscript_equals_the_graph_at_any_batch_size(kind, squares, request, tmp_path):
    torch = pytest.importorskip("torch")
    others = {
        "stain": lambda: xceptions().with_settings(stain_target=TYPICAL_HE),
        "classifier": lambda: load_any_model(request.getfixturevalue("classifier")),
    }
    write_wsinfer(model := (KINDS | others)[kind](), tmp_path, squares)
    network, images = torch.jit.load(tmp_path / "torchscript_model.pt"), as_wsinfer_gives(patches(patch_px(model)))
    expected = softmax(loaded(patch_model(model, squares))(images), 1)
    for count in (1, 3):
        found = network(torch.from_numpy(images[:count])).softmax(1).numpy()
        np.testing.assert_allclose(found, expected[:count], atol=1e-4)
    # Traced constants would stay on the CPU when WSInfer moves the network to a GPU.
    assert "CONSTANTS" not in network.code and "torch.device" not in network.code

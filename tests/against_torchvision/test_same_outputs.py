"""Our networks, given torchvision's weights, give the outputs that `record.py` took from torchvision."""

import json

import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from gleason_jax.networks.densenet.module import DenseNet, imagenet_densenet
from gleason_jax.networks.resnet import ResNet18
from tests.against_torchvision import seeded


@pytest.fixture
def record():
    with np.load(seeded.RECORD) as arrays:
        yield arrays


def assert_close(found, expected):
    assert expected.std() > 0.1
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


def test_the_resnet_equals_torchvisions(record):
    weights = seeded.weights(json.loads(record["resnet_shapes"].item()))
    network = ResNet18(weights, 4)
    network.load_weights(network.weights() | {"head.kernel": weights["fc.weight"].T, "head.bias": weights["fc.bias"]})
    network.eval()
    assert_close(nnx.jit(ResNet18.__call__)(network, seeded.pixels()).mean((1, 2)), record["resnet_logits"])


def test_the_densenets_features_equal_torchvisions(record, tmp_path):
    safetensors.numpy.save_file(seeded.weights(json.loads(record["densenet_shapes"].item())), tmp_path / "weights")
    network = DenseNet(imagenet_densenet(str(tmp_path / "weights")))
    network.eval()
    assert_close(nnx.jit(DenseNet.features)(network, seeded.pixels()), record["densenet_features"])

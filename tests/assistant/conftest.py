import io
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy
from fastapi.testclient import TestClient
from PIL import Image

from gleason_jax import Explainer
from gleason_jax.assistant.database import Database
from gleason_jax.assistant.server import create_app
from gleason_jax.models.classifier import Classifier, ClassifierSettings
from gleason_jax.models.folder import save_classifier
from gleason_jax.networks.densenet.module import imagenet_densenet
from gleason_jax.web import accounts
from tests import drawing

PASSWORD = "a long enough password"


def picture(seed=0, size=(256, 256), kind="PNG", **style):
    Image.fromarray(drawing.texture(size[1], size[0], seed, **style)).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.fixture(scope="session")
def small_imagenet(tmp_path_factory):
    """A file with torchvision's names, of a DenseNet with one or two layers a block."""
    generator, weights = np.random.default_rng(0), {}

    def convolution(name, inputs, outputs, size):
        weights[f"features.{name}.weight"] = generator.normal(
            0, (2 / inputs) ** 0.5 / size, (outputs, inputs, size, size)
        )

    def norm(name, channels):
        for array, mean in {"weight": 1, "bias": 0.1, "running_mean": 0, "running_var": 1}.items():
            weights[f"features.{name}.{array}"] = generator.normal(mean, 0.1, channels)

    convolution("conv0", 3, channels := 8, 7)
    norm("norm0", channels)
    for block, depth in enumerate((1, 2, 1, 1), start=1):
        for name in (f"denseblock{block}.denselayer{layer + 1}" for layer in range(depth)):
            norm(f"{name}.norm1", channels), convolution(f"{name}.conv1", channels, 16, 1)
            norm(f"{name}.norm2", 16), convolution(f"{name}.conv2", 16, 8, 3)
            channels += 8
        if block < 4:
            (
                norm(f"transition{block}.norm", channels),
                convolution(f"transition{block}.conv", channels, channels := 8, 1),
            )
    norm("norm5", channels)
    safetensors.numpy.save_file(weights, path := tmp_path_factory.mktemp("imagenet") / "w.safetensors")
    return path


@pytest.fixture(scope="session")
def classifier(small_imagenet, tmp_path_factory):
    """The folder of an HCC-against-CC model whose answers mean nothing."""
    head = {
        "head.kernel": np.random.default_rng(1).normal(size=(16, 1)).astype(np.float32),
        "head.bias": np.float32([0.7]),
    }
    settings = ClassifierSettings(name="test", classes=("HCC", "CC"), mpp=1, patch_px=256, trained=True)
    save_classifier(
        Classifier(settings, imagenet_densenet(str(small_imagenet)) | head), folder := tmp_path_factory.mktemp("model")
    )
    return folder


@pytest.fixture(scope="session")
def explainer(classifier):
    return Explainer(classifier)


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "a.sqlite", create=True)) as opened:
        yield opened


@pytest.fixture
def app(explainer, database):
    return create_app(explainer, database)


@pytest.fixture
def client_of(app, database):
    def make(name=None):
        client = TestClient(app, "http://127.0.0.1:8000")
        if name:
            accounts.set_account(database, name, PASSWORD, "Trainee")
            assert client.post("/api/session", json={"name": name, "password": PASSWORD}).status_code == 204
        return client

    return make


def new_case(client, name="1", blind=False, patches=1):
    path = f"/api/cases/{client.post('/api/cases', json={'name': name, 'blind': blind}).json()['id']}"
    for seed in range(patches):
        assert client.post(f"{path}/patches?mpp=1", content=picture(seed)).status_code == 201
    return path

import socket
import threading
from contextlib import closing

import argon2
import numpy as np
import pytest
import safetensors.numpy
import uvicorn
from fastapi.testclient import TestClient

from gleason_jax import Explainer
from gleason_jax.assistant.database import Database
from gleason_jax.assistant.server import create_app
from gleason_jax.models.classifier import Classifier, ClassifierSettings
from gleason_jax.models.folder import save_classifier
from gleason_jax.networks.densenet.module import imagenet_densenet
from gleason_jax.web import accounts
from tests.assistant.readers import PASSWORD, new_case
from tests.assistant.tabs import SECRET, Tab
from tests.browsers import PATIENCE_MS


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


@pytest.fixture(scope="session")
def starter():
    return Explainer()


@pytest.fixture(autouse=True)
def use_real_hashes(monkeypatch):
    """Until this is called, hashes are cheap: a real one takes longer than most tests."""
    cheapest = argon2.PasswordHasher.from_parameters(argon2.profiles.CHEAPEST)
    real = accounts._hasher
    monkeypatch.setattr(accounts, "_hasher", cheapest)
    return lambda: monkeypatch.setattr(accounts, "_hasher", real)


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


@pytest.fixture
def ann(client_of):
    """Ann in another browser. Her first case has a patch."""
    new_case(client := client_of("Ann"), SECRET)
    return client


@pytest.fixture
def address(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (serving := threading.Thread(target=server.run, args=([listener],))).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = server.force_exit = True
        serving.join()


@pytest.fixture
def open_tab(browser, address, ann):
    """Opens Ann's case in one more tab of a browser in which she has signed in."""
    context, faults = browser.new_context(), []
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.clock.install()
    context.set_default_timeout(PATIENCE_MS)
    context.request.post(f"{address}/api/session", data={"name": "Ann", "password": PASSWORD})

    def open_one(case_id=1):
        (tab := Tab(context, f"{address}/#{case_id}"))["#cases"].get_by_text(SECRET).wait_for()
        return tab

    yield open_one
    context.close()
    assert not faults


@pytest.fixture
def tab(open_tab):
    return open_tab()

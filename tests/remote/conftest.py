import logging
import os
import socket
import tempfile
import zipfile

import fsspec.config
import pytest

import gleason_jax
from benchmarks import servers
from gleason_jax.common.remote import schemes, trying
from gleason_jax.slides import readers
from tests import drawing

SECRET = "Pl4ntedS3cr3t"


@pytest.fixture(scope="package")
def s3():
    """moto's, behind a server whose faults a test can set."""
    with servers.serving(bucket := servers.S3()) as server:
        server.bucket = bucket
        yield server


def _loopback(host):
    assert host == "127.0.0.1", f"a test would ask {host}"
    return host


@pytest.fixture(scope="package", autouse=True)
def only_loopback():
    """No library may ask a cloud or a metadata service, in this process or in one that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in (servers.settings() | {"AWS_SECRET_ACCESS_KEY": SECRET}).items():
            patch.setenv(name, value)
        patch.setattr(fsspec.config, "conf", {"gs": {"token": "anon"}})
        look_up = socket.getaddrinfo
        patch.setattr(socket, "getaddrinfo", lambda host, *rest, **more: look_up(_loopback(host), *rest, **more))
        while readers._idle:
            readers._idle.pop().process.kill()
        yield


@pytest.fixture(autouse=True)
def short_pauses_and_a_clean_log(monkeypatch, caplog):
    monkeypatch.setattr(trying, "FIRST_PAUSE_SECONDS", 1e-5)
    monkeypatch.setattr(trying, "_silent_since", {})
    schemes._gs.cache_clear()
    caplog.set_level(logging.INFO)
    yield
    assert SECRET not in "".join(map(logging.Formatter().format, caplog.get_records("call")))


@pytest.fixture
def bucket(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.address)
    s3.application = s3.bucket
    s3.log.clear()
    return s3


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    return folder


@pytest.fixture
def web(site):
    with servers.serving(servers.files(site)) as server:
        yield server


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder in which copies are made."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(scope="package")
def grader():
    return gleason_jax.Grader()


def write_small(path, seed=0, size_px=(256, 320), **options):
    """Slides of two seeds differ in their area of tissue."""
    pixels = drawing.blank(*size_px)
    pixels[64:192, 64 : 256 - 16 * seed] = drawing.texture(128, 192 - 16 * seed, seed, grain=3 + seed)
    return drawing.write_slide(path, pixels, 2, **options)


def assert_no_secret(folder, *texts):
    """In any byte or name below the folder, inside archives too."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    for path in files:
        content = os.fsencode(path) + path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                content += b"".join(map(archive.read, archive.namelist()))
        assert not any(SECRET.encode(code) in content for code in ("ascii", "utf-16-le", "utf-32-le")), path
    assert SECRET not in "".join(map(str, texts))

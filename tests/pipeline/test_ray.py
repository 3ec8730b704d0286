"""A cluster of two one-core nodes on loopback, with a token of its own."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import gleason_jax
from tests.command import assert_same_tables, run

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")


@pytest.fixture(scope="module", autouse=True)
def _on_loopback():
    # A short path, because Ray puts sockets in it.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
            patch.delenv(name, raising=False)
        for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_enable_open_telemetry"):
            patch.setenv(name, "0")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("HOME", folder)
        # Without this file, the head asks cloud providers' metadata services where it runs.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        yield


@pytest.fixture(scope="module")
def address():
    from ray.cluster_utils import Cluster

    # As in the manual.
    command = [sys.executable, "-m", "ray.scripts.scripts", "get-auth-token", "--generate"]
    subprocess.run(command, check=True, capture_output=True)
    node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster.address
    finally:
        cluster.shutdown()


def kill_workers():
    killed = 0
    for process in psutil.Process().children(recursive=True):
        # Ray's and the workers' own helpers come and go.
        with suppress(psutil.NoSuchProcess):
            if "_Actor" in process.name():
                process.kill()
                killed += 1
    return killed


def test_ray_redoes_the_slides_of_a_killed_worker(archive, unbroken, tmp_path, address):
    killed, handlers = [], {signal.getsignal(signal.SIGTERM)}

    def on_progress(done, _total):
        handlers.add(signal.getsignal(signal.SIGTERM))
        # Some slides have yet to be handed out, so at least those go to a dead worker.
        if done and not killed:
            killed.append(kill_workers())

    found = gleason_jax.grade(archive, tmp_path, ray=address, on_progress=on_progress)
    assert killed[0] and len(found.failed) == 2 and found.stage_seconds["network"] > 0
    assert_same_tables(tmp_path, unbroken)
    assert len(handlers) == 1, "SIGTERM still stops the run through its clean-up"


@pytest.mark.parametrize("token", ["", "not-the-clusters"])
def test_a_missing_or_wrong_token_is_named(slide, tmp_path, address, token):
    # In a process of its own, because Ray reads the token once.
    command = [sys.executable, "-m", "gleason_jax", "grade", slide, "--out", tmp_path / "out", "--ray", address]
    environment = os.environ | {"HOME": str(tmp_path), "RAY_AUTH_TOKEN": token}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 2 and "authentication failed" in result.stderr and "get-auth-token" in result.stderr
    assert "no Ray cluster" not in result.stderr and not (tmp_path / "out").exists()


def test_an_address_without_a_cluster_is_named(slide, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run("grade", slide, "--out", tmp_path / "out", "--ray", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert result.exit_code == 2 and "no Ray cluster" in result.output and "refused" in result.output

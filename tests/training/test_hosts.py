"""Slurm is stood in for by the variables that its manual lists."""

from types import SimpleNamespace

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason_jax.common.errors import UsageError
from gleason_jax.training.hosts import join_processes, slurm_task_gpus


def task(tasks_per_node, node, place, **more):
    found = {"SLURM_STEP_TASKS_PER_NODE": tasks_per_node, "SLURM_NODEID": node, "SLURM_LOCALID": place} | more
    return {name: str(value) for name, value in found.items()}


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        (task("1(x2)", 1, 0, CUDA_VISIBLE_DEVICES="0,1,2,3", SLURM_GPUS_ON_NODE=4), None),
        (task("2", 0, 1, CUDA_VISIBLE_DEVICES="4,5,6,7", SLURM_GPUS_ON_NODE=4), [2, 3]),
        (task("2(x3),4,1", 3, 3, CUDA_VISIBLE_DEVICES="0,1,2,3", SLURM_GPUS_ON_NODE=4), [3]),
        (task("2(x3),4,1", 4, 0, CUDA_VISIBLE_DEVICES="0,1"), None),
        (task("2", 0, 1, CUDA_VISIBLE_DEVICES="2,3", SLURM_GPUS_ON_NODE=4), None),
        (task("2", 0, 1, CUDA_VISIBLE_DEVICES="0,1", SLURM_GPUS_PER_TASK="a100:2"), None),
        (task("4", 0, 3, CUDA_VISIBLE_DEVICES="0"), None),
        (task("2", 0, 1, CUDA_VISIBLE_DEVICES="0,1,2,3", SLURM_GPUS_PER_TASK=2, SLURM_GPUS_ON_NODE=4), [2, 3]),
        (task("2", 0, 1, SLURM_GPUS_ON_NODE=4), [2, 3]),
        (task("2", 0, 1), [1]),
    ],
)
def test_a_task_takes_all_of_its_gpus(environment, gpus):
    assert slurm_task_gpus(environment) == gpus


@given(st.integers(2, 8), st.integers(0, 8))
def test_tasks_that_share_a_node_use_each_gpu_once(tasks, spare):
    gpus = list(range(tasks + spare))
    listed = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus)), "SLURM_GPUS_ON_NODE": len(gpus)}
    assert [gpu for place in range(tasks) for gpu in slurm_task_gpus(task(tasks, 0, place, **listed))] == gpus


@pytest.fixture
def joined(monkeypatch):
    """What JAX would be told. No connection is made."""
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **named: calls.append((given, named)))
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    return calls


def test_under_srun_the_coordinator_is_enough(joined, monkeypatch):
    step = task("2(x2)", 1, 1, SLURM_STEP_NODELIST="n[1-2]", SLURM_NTASKS=4, SLURM_PROCID=3, SLURM_GPUS_ON_NODE=4)
    for name, value in (step | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}).items():
        monkeypatch.setenv(name, value)
    join_processes("127.0.0.1:7777", None, None)
    ((arguments, named),) = joined
    assert arguments == ("127.0.0.1:7777", 4, 3, [2, 3]) and named["cluster_detection_method"] == "deactivate"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None, 2, 0), "need --coordinator"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("127.0.0.1:70000", 2, 0), "HOST:PORT"),
        (("127.0.0.1:7777", 2, None), "srun"),
        (("127.0.0.1:7777", 2, 2), "0 to 1"),
    ],
)
def test_wrong_options_are_refused_before_any_wait(joined, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        join_processes(*arguments)
    assert not joined


def test_processes_with_unequal_devices_are_refused(joined, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(process_index=index) for index in (0, 1, 1)])
    with pytest.raises(UsageError, match="from 1 to 2 devices"):
        join_processes("127.0.0.1:7777", 2, 0)

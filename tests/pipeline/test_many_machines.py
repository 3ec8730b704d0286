import os
import subprocess
import sys

import pytest

import gleason_jax
from gleason_jax.common.errors import UsageError
from gleason_jax.results.plans import Shard
from tests.command import assert_same_tables, rows, run

FOUR_DEVICES = """
import sys, numpy as np, gleason_jax
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import plan_chunks

archive, out = sys.argv[1:]
used, real = [], Engine._run
Engine._run = lambda self, replica, *more: used.append(replica.device.id) or real(self, replica, *more)
Engine.shared_cells = 6
grader = gleason_jax.Grader()
whole = grader.grade(archive, out).slides[0]
assert set(used) == {0, 1, 2, 3}
used.clear()
Engine.plan = lambda self, mask: plan_chunks(mask, 9, 1)
(lone,) = grader.grade(whole.slide, out + "/lone").slides
assert set(used) == {0, 1, 2, 3}
np.testing.assert_allclose(*(list(one.grading.probabilities.values()) for one in (lone, whole)), atol=1e-3)
"""


def test_slides_and_a_lone_slides_chunks_spread_over_four_devices(archive, unbroken, tmp_path):
    if rows(unbroken) and gleason_jax.Grader().engine.devices[0].platform != "cpu":
        pytest.skip("simulated devices are CPUs, whose precision differs")
    # As a script without a main guard, which is how the manual shows the API.
    (tmp_path / "script.py").write_text(FOUR_DEVICES)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, tmp_path / "script.py", archive, tmp_path / "out"], env=environment, check=True)
    assert_same_tables(tmp_path / "out", unbroken)


def test_shards_add_up_and_a_missing_one_is_named(archive, unbroken, tmp_path):
    second = run("grade", archive, "--out", tmp_path, "--shard", "0/2")
    assert second.exit_code == 1 and "20 slides" in second.output and "not finished: 1/2" in second.output
    assert {row["message"] for row in rows(tmp_path)[::2]} == {"Not graded yet: shard 1/2 has not finished."}
    merged = run("merge", tmp_path)
    assert merged.exit_code == 1 and "not finished: 1/2" in merged.output
    assert run("grade", archive, "--out", tmp_path, "--shard", "1/2").exit_code == 0, "the bad slides are the other's"
    assert_same_tables(tmp_path, unbroken)
    assert not gleason_jax.merge(tmp_path).missing_shards
    assert gleason_jax.grade(archive, tmp_path, shard="1/3").kept == 14, "results serve any other sharding"


@pytest.mark.parametrize("text", ["3/2", "1/0", "0/0", "-1/2", "1", "/4", "a/b", ""])
def test_a_wrong_shard_is_refused(text):
    with pytest.raises(UsageError, match="I/N"):
        Shard.parse(text)


def test_a_gpu_that_jax_cannot_see_is_an_error(slide, tmp_path, monkeypatch):
    import jax

    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(type(jax.config), "values", {**jax.config.values, "jax_platforms": None})
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    result = run("grade", slide, "--out", tmp_path / "out")
    assert result.exit_code == 2 and "SLURM_JOB_GPUS=0" in result.output and not (tmp_path / "out").exists()
    jax.config.values["jax_platforms"] = "cpu"
    assert run("grade", slide, "--out", tmp_path / "out").exit_code == 0

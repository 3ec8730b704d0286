"""A plain install, made by hiding what only the extras bring."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import importlib, pkgutil, sys

hidden = "flax grain huggingface_hub optax orbax yaml ray optuna gpboost s3fs gcsfs".split()
sys.modules.update(dict.fromkeys(hidden))
import gleason_jax
from gleason_jax import *
from tests.command import run

for package in ("api", "assistant", "cli", "reports", "review"):
    for found in pkgutil.walk_packages([f"{gleason_jax.__path__[0]}/{package}"], f"gleason_jax.{package}."):
        importlib.import_module(found.name)
gleason_jax.Grader().engine
learning = "train", "tune", "distill --teacher starter", "recalibrate", "search", "train-classifier"
for words in (*learning, "grade --ray auto"):
    result = run(*words.split(), sys.argv[1], "--out", sys.argv[2])
    extra = "ray" if "--ray" in words else "train"
    assert result.exit_code == 2 and f"pip install -c requirements.lock '.[{extra}]'" in result.output, words
"""


def test_a_plain_install_loads_all_but_training_which_names_its_extra(slide, tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, slide, tmp_path / "out"], check=True, cwd=Path(__file__).parents[1])
    assert not (tmp_path / "out").exists()

"""That the commands and the Python functions take the same things."""

import inspect

import pytest
import typer

import gleason_jax
from gleason_jax.cli.main import app
from gleason_jax.common.errors import UsageError
from gleason_jax.training import system
from gleason_jax.training.presets import PRESETS
from tests.command import run

COMMANDS = typer.main.get_command(app).commands
IN_PYTHON = {"from": "start", "label": "labels"}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() & set(gleason_jax.__all__)))
def test_a_function_takes_its_commands_options_by_the_same_names(name):
    flags = {one.opts[0][2:].replace("-", "_") for one in COMMANDS[name].params if one.param_type_name == "option"}
    assert {IN_PYTHON.get(flag, flag) for flag in flags} <= inspect.signature(
        getattr(gleason_jax, name)
    ).parameters.keys()


def test_folds_and_batch_change_every_stage_of_a_recipe(tmp_path, monkeypatch):
    recipes = []
    monkeypatch.setattr(system, "train", lambda *_, adjust, **__: recipes.append(adjust(PRESETS["small"])))
    assert run("train", "a.csv", "--out", tmp_path, "--folds", 5, "--batch", 6).exit_code == 0
    gleason_jax.train("a.csv", tmp_path, folds=5, batch=6)
    first, second = recipes
    assert first == second and (first.folds, first.stage_of(4).batch, first.teacher.stage.batch) == (5, 6, 6)
    for wrong in ("folds", "batch", "steps"):
        with pytest.raises(UsageError, match=wrong):
            gleason_jax.train("a.csv", tmp_path, **{wrong: 0})

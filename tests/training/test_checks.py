"""No run ends with a class missing, or at chance level, as if it had worked."""

import numpy as np
import pytest

from gleason_jax.models.folder import load_model
from gleason_jax.training import checks, system, workspace
from gleason_jax.training.held_out import cell_scores
from tests.command import run
from tests.training import lab


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return lab.write_lab(tmp_path_factory.mktemp("lab"), 10)


@pytest.fixture
def learn(table, tmp_path, monkeypatch):
    """Runs a command on some of the lab's rows, and neither trains nor scores. Gives the status and the output."""
    monkeypatch.setattr(workspace.Workspace, "run_stage", lambda *_: None)
    monkeypatch.setattr(system, "finish_model", lab.unmeasured)
    monkeypatch.setattr(system, "with_familiarity", lambda model, _images: model)

    def call(command, lines, *options):
        (data := table.with_name(f"{tmp_path.name}.csv")).write_text("\n".join(lines))
        recipe = ("--recipe", table.with_name("recipe.json")) * (command != "search")
        result = run(command, data, "--out", tmp_path / "out", "--cache", table.with_name("cells"), *recipe, *options)
        return result.exit_code, " ".join(result.output.split())

    return call


def outlined(*numbers):
    return ["slide,annotation", *(f"{number}.tif,{number}.geojson" for number in numbers)]


@pytest.mark.parametrize("command", ["train", "tune", "search"])
@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["slide,ISUP,case", *(f"{n}.tif,0,{n}" for n in range(4))], "no tumor cells"),
        (["slide,Gleason_primary,Gleason_secondary,case", *(f"{n}.tif,0,0,{n}" for n in range(4))], "no tumor cells"),
        (outlined(0, 1, 2, 3, 5, 6, 7, 8), "--without GP5"),
    ],
)
def test_data_that_lacks_a_class_is_refused_before_training(learn, tmp_path, command, lines, cause):
    if command == "tune":
        pytest.importorskip("optuna")
    status, output = learn(command, lines)
    assert status == 2 and cause in output and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("command", "scores", "cause"),
    [
        ("search", lab.SCORES, "slide grades alone"),
        ("train", ["0+0", "3+3", "3+4", "4+3", "GG4"], "--without GP5"),
        ("train", ["3+3", "3+3", "3+4", "4+3", "4+5"], "no non-tumor cells"),
    ],
)
def test_slide_grades_that_cannot_teach_every_class_are_refused(learn, command, scores, cause):
    status, output = learn(command, ["slide,grade,case", *(f"{n}.tif,{scores[n % 5]},{n}" for n in range(10))])
    assert status == 2 and cause in output


def test_a_class_from_one_case_alone_is_refused(learn):
    status, output = learn("train", outlined(*range(9)))
    assert status == 2 and "held out, the training data has no GP5" in output


def test_an_accepted_gap_stays_in_the_models_notice(learn, tmp_path):
    status, output = learn("train", outlined(0, 1, 2, 3, 5, 6, 7, 8), "--without", "gp5")
    model = load_model(tmp_path / "out")
    assert status == 0 and "no GP5" in output and "no GP5" in model.settings.notice
    assert checks.patterns_of(model) == {"GP3", "GP4"}


def test_slides_of_another_stain_are_not_trained_on(learn, tmp_path, caplog):
    header, *lines = outlined(*range(10))
    status, output = learn("train", [f"{header},stain", f"{lines[0]},p63", *(f"{line},HE" for line in lines[1:])])
    assert status == 0 and len(load_model(tmp_path / "out").settings.trained_on) == 9
    assert "not H&E: 1, such as 0.tif" in output + caplog.text


def test_a_model_at_chance_level_is_saved_only_on_request(learn, tmp_path, monkeypatch):
    figures = {"held_out_cells": {"tumor_auc": 0.52, "cells": 100}}
    monkeypatch.setattr(system, "finish_model", lambda model, *_: model.with_provenance(figures))
    status, output = learn("train", outlined(*range(10)))
    assert status == 1 and "is 0.52" in output and not (tmp_path / "out" / "model.json").exists()
    assert learn("train", outlined(*range(10)), "--keep-weak")[0] == 0
    assert "Not fit for use" in load_model(tmp_path / "out").settings.notice


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        (lambda labels, noise: noise, "AUC"),
        (lambda labels, noise: np.minimum(labels, 2), "0% of the GP5"),
        (lambda labels, noise: np.where(labels, 1 + noise % 3, 0), "as guessing would"),
        (lambda labels, noise: np.where(noise == 0, 0, labels), None),
    ],
)
def test_which_calls_count_as_not_learned(calls, cause):
    labels = np.arange(4).repeat(120)
    called = calls(labels, np.arange(480) % 12)
    problems = checks.cell_problems(cell_scores(labels, np.eye(4)[called % 4]), "cells")
    assert cause in " ".join(problems) if cause else not problems


def test_a_second_stage_must_beat_guessing_its_own_grades():
    report = {"slides": dict(enumerate([80, 5, 5, 5, 5])), "cross_validated_agreement": 0.8}
    assert checks.second_stage_problems(report, [100, 0, 0, 0, 0]), "it calls everything benign"
    assert not checks.second_stage_problems(report, [68, 8, 8, 8, 8])

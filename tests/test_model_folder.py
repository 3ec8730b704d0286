import json
import shutil

import numpy as np
import pytest

from gleason_jax import Grader, UsageError
from gleason_jax.models.folder import STARTER, load_model, save_model


def test_a_model_comes_back_whole_and_is_never_overwritten(tmp_path):
    model = load_model()
    save_model(model, tmp_path)
    again = load_model(tmp_path)
    assert (again.settings, again.label) == (model.settings, model.label)
    with pytest.raises(UsageError, match="already holds a model"):
        save_model(model, tmp_path)


def test_the_label_follows_what_decides_a_grade():
    model = load_model()
    assert model.with_provenance({"remark": 1}).label == model.label
    assert model.with_settings(thresholds={"non_tumor": 0.123}).label != model.label


def test_the_starter_is_small_and_says_what_it_is():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 10_000_000
    settings = load_model().settings
    assert "starter" in settings.notice and "NC" in settings.licence and settings.trained_on


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "upgrade"),
        ({"mpp": 0.7}, "mpp"),
        ({"members": 9}, "member_"),
        ({"architecture": {"width": 0.1}}, "does not fit"),
        ({"thresholds": {"non_tumor": 20}}, "0..1"),
        ({"trained": False}, "random weights"),
        ({"colour": 1}, "colour"),
    ],
)
def test_a_wrong_model_is_refused_with_the_cause(tmp_path, changes, cause):
    shutil.copytree(STARTER, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.json").write_text(json.dumps(json.loads((STARTER / "model.json").read_text()) | changes))
    with pytest.raises(UsageError, match=cause):
        Grader(tmp_path)


@pytest.mark.parametrize("name", ["model.json", "member_1.safetensors", "svm.safetensors"])
def test_a_lost_or_cut_off_file_is_noticed(tmp_path, name):
    shutil.copytree(STARTER, tmp_path, dirs_exist_ok=True)
    for spoil in (lambda path: path.write_bytes(path.read_bytes()[:200]), lambda path: path.unlink()):
        spoil(tmp_path / name)
        with pytest.raises(UsageError, match=str(tmp_path)):
            load_model(tmp_path)


def test_weights_that_are_not_finite_are_refused():
    model = load_model()
    with pytest.raises(ValueError, match="not finite"):
        type(model)(model.settings, ({**model.members[0], "head.bias": np.full(4, np.nan)},))

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gleason_jax import Grader, UsageError
from gleason_jax.models.folder import STARTER, load_any_model, load_model, save_classifier, save_model
from gleason_jax.models.model import ModelSettings, content_hash

# Saved by release 0.2.0, so without checksums. Its weights are random.
RELEASED = Path(__file__).parent / "released" / "model"
RELEASED_CLASSIFIER = RELEASED.with_name("classifier") / "model"


@pytest.fixture
def saved(tmp_path):
    save_model(load_model(RELEASED).with_settings(trained=True), tmp_path)
    return tmp_path


def change_settings(folder, **changes):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))


def zero(path, start, stop):
    content = bytearray(path.read_bytes())
    content[start:stop] = bytes(len(content[start:stop]))
    path.write_bytes(content)


def test_a_model_comes_back_whole_and_is_never_overwritten(tmp_path):
    model = load_model()
    save_model(model, tmp_path)
    again = load_model(tmp_path)
    assert (again.settings, again.label, again.networks_hash) == (model.settings, model.label, model.networks_hash)
    with pytest.raises(UsageError, match="already holds a model"):
        save_model(model, tmp_path)


def test_a_released_model_keeps_its_label_and_hash_when_loaded_and_when_saved_again(tmp_path):
    save_model(load_model(RELEASED), tmp_path)
    for model in (load_model(RELEASED), load_model(tmp_path)):
        assert (model.label, model.networks_hash) == ("tiny@5e499607", "12a2b6802bd0c25a")
        assert model.settings.network == "xception"


def test_a_released_classifier_keeps_its_label():
    assert load_any_model(RELEASED_CLASSIFIER).label == "test@2db09309"


def test_a_new_setting_leaves_the_hashes_as_they_are():
    class Later(ModelSettings):
        remark: str = "new"

    model = load_model(RELEASED)
    later = replace(model, settings=Later(**dict(model.settings)))
    assert (later.label, later.networks_hash) == (model.label, model.networks_hash)


def test_every_setting_either_describes_the_model_or_changes_its_label():
    model = load_model(RELEASED)
    describing = {"name", "notice", "licence", "provenance", "trained_on", "calibrated_on"}
    for field in ModelSettings.model_fields:
        other = model.settings.model_copy(update={field: None})
        assert (content_hash(other, set()) == content_hash(model.settings, set())) == (field in describing), field


def test_the_networks_hash_leaves_out_the_second_stage():
    model = load_model(RELEASED)
    for other in (model.with_settings(thresholds={"non_tumor": 0.123}), replace(model, svm=None)):
        assert other.label != model.label and other.networks_hash == model.networks_hash


def test_the_starter_is_small_and_says_what_it_is():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 10_000_000
    settings = load_model().settings
    assert "starter" in settings.notice and "NC" in settings.licence and settings.trained_on


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "upgrade"),
        ({"network": "resnet"}, "network: .*xception"),
        ({"network": "vit"}, "not that of the network vit"),
        ({"mpp": 0.7}, "mpp"),
        ({"members": 9}, "member_"),
        ({"checksums": {}}, "lacks 'member_1"),
        ({"architecture": {"width": 0.1}}, "does not fit"),
        ({"thresholds": {"non_tumor": 20}}, "0..1"),
        ({"trained": False}, "random weights"),
        ({"colour": 1}, "colour"),
    ],
)
def test_a_wrong_model_is_refused_with_the_cause(saved, changes, cause):
    change_settings(saved, **changes)
    with pytest.raises(UsageError, match=cause):
        Grader(saved)


@pytest.mark.parametrize("name", ["model.json", "member_1.safetensors", "svm.safetensors"])
def test_a_lost_or_cut_off_file_is_noticed(saved, name):
    for spoil in (lambda path: path.write_bytes(path.read_bytes()[:200]), lambda path: path.unlink()):
        spoil(saved / name)
        with pytest.raises(UsageError, match=str(saved)):
            load_model(saved)


@pytest.mark.parametrize("name", ["member_1.safetensors", "svm.safetensors"])
def test_one_changed_bit_is_noticed(saved, name):
    content = bytearray((saved / name).read_bytes())
    assert json.loads((saved / "model.json").read_text())["checksums"][name] == hashlib.sha256(content).hexdigest()
    content[-8] ^= 1
    (saved / name).write_bytes(content)
    with pytest.raises(UsageError, match=f"{name} is damaged"):
        load_model(saved)


@pytest.mark.parametrize("name", ["member_1.safetensors", "svm.safetensors"])
@pytest.mark.parametrize("block", [1, 2, 3])
def test_a_zeroed_disk_block_is_noticed_without_checksums(tmp_path, name, block):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    stop = (tmp_path / name).stat().st_size - (block - 1) * 2000
    zero(tmp_path / name, stop - 4096, stop)
    with pytest.raises(UsageError, match=f"{name} is damaged"):
        load_model(tmp_path)


def test_a_zeroed_classifier_is_noticed_with_and_without_checksums(tmp_path):
    shutil.copytree(RELEASED_CLASSIFIER, tmp_path / "released")
    save_classifier(load_any_model(RELEASED_CLASSIFIER), tmp_path / "new")
    for folder, cause in ((tmp_path / "released", "all zeros"), (tmp_path / "new", "checksum")):
        zero(folder / "member_1.safetensors", -4096, None)
        with pytest.raises(UsageError, match=cause):
            load_any_model(folder)


def test_half_of_a_real_network_zeroed_is_noticed_without_checksums(tmp_path):
    shutil.copytree(STARTER, tmp_path, dirs_exist_ok=True)
    change_settings(tmp_path, checksums=None)
    assert load_model(tmp_path).label == load_model().label
    size = (tmp_path / "member_1.safetensors").stat().st_size
    zero(tmp_path / "member_1.safetensors", size // 4, 3 * size // 4)
    with pytest.raises(UsageError, match="all zeros"):
        load_model(tmp_path)


def test_weights_that_are_not_finite_are_refused():
    model = load_model(RELEASED)
    with pytest.raises(ValueError, match="not finite"):
        replace(model, members=({**model.members[0], "head.bias": np.full(4, np.nan)},))

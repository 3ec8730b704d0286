"""A checkpoint loads whole, or is refused with the reason."""

import json
from unittest.mock import MagicMock

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import errors

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.vit.pretrained import load_encoder
from tests.encoders import seeded


@pytest.fixture
def folder(tmp_path):
    return seeded.write_checkpoint(tmp_path, *seeded.tiny_case("midnight"))


@pytest.fixture
def hub(folder, monkeypatch):
    """It serves `folder` under every name."""

    def download(_, name):
        if not (folder / name).exists():
            raise errors.LocalEntryNotFoundError(name)
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock := MagicMock(side_effect=download))
    return mock


def assert_refused(source, reason):
    with pytest.raises(UsageError, match=reason):
        load_encoder(source)


def shard(folder, second="second.safetensors"):
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: ("first.safetensors", second)[number % 2] for number, name in enumerate(arrays)}
    for file in set(places.values()):
        safetensors.numpy.save_file({name: arrays[name] for name in arrays if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def test_shards_load_as_one_file_does_from_a_folder_or_the_hub(folder, hub):
    whole = load_encoder(folder).weights
    shard(folder)
    np.testing.assert_equal(load_encoder(folder).weights, whole)
    hub.assert_not_called()
    np.testing.assert_equal(load_encoder("hf-hub:lab/encoder").weights, whole)
    hub.assert_any_call("lab/encoder", "second.safetensors")
    (folder / "second.safetensors").write_bytes((folder / "first.safetensors").read_bytes())
    assert_refused(folder, "is in two of its files")
    (folder / "second.safetensors").unlink()
    assert_refused(folder, "lists second.safetensors, which is not among its files")


def test_an_index_cannot_point_out_of_its_folder(tmp_path):
    (folder := tmp_path / "encoder").mkdir()
    shard(seeded.write_checkpoint(folder, *seeded.tiny_case("uni")), "../outside.safetensors")
    assert_refused(folder, "outside.safetensors, which is not among its files")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights_become_float32(folder, dtype):
    exact, (files, arrays) = load_encoder(folder).weights, seeded.tiny_case("midnight")
    seeded.write_checkpoint(folder, files, {name: array.astype(dtype) for name, array in arrays.items()})
    for name, array in load_encoder(folder).weights.items():
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, exact[name], atol=0.01 * np.abs(exact[name]).max())


@pytest.mark.parametrize("name", ["uni2", "dinov2_registers"])
def test_any_tensor_that_is_missing_misshapen_or_unknown_is_named(name, tmp_path):
    files, arrays = seeded.tiny_case(name)
    needed = [tensor for tensor in sorted(arrays) if "classifier" not in tensor and "mask_token" not in tensor]
    for tensor in needed[::4]:
        others = {other: array for other, array in arrays.items() if other != tensor}
        for wrong in (others, others | {tensor: arrays[tensor][None]}, arrays | {f"{tensor}_b": arrays[tensor]}):
            assert_refused(seeded.write_checkpoint(tmp_path, files, wrong), tensor)


@pytest.mark.parametrize("values", [np.full(48, np.nan), np.ones(48, np.int8)])
def test_weights_that_are_no_finite_floats_are_refused(values, tmp_path):
    files, arrays = seeded.tiny_case("uni")
    assert_refused(seeded.write_checkpoint(tmp_path, files, arrays | {"norm.bias": values}), "norm.bias holds values")


@pytest.mark.parametrize(
    ("name", "part", "change", "reason"),
    [
        ("phikon", "config.json", {"hidden_act": "quick_gelu"}, "hidden_act to 'quick_gelu'"),
        ("phikon", "config.json", {"model_type": "clip"}, "model_type is clip"),
        ("phikon", "config.json", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("phikon", "config.json", {"num_hidden_layers": 2}, "no place for: encoder.layer.2"),
        ("phikon", "config.json", {"num_attention_heads": 7}, "7 heads do not divide"),
        ("phikon", "config.json", {"patch_size": 0}, "patch_size"),
        ("phikon", "preprocessor_config.json", {"image_std": [1, 0, 1]}, "std.1"),
        ("phikon", "preprocessor_config.json", {"rescale_factor": 1 / 127.5}, "rescale_factor"),
        ("uni", "config.json", {"architecture": "vit_base_patch16_clip_224"}, "architecture, vit_base_patch16_clip"),
        ("uni", "config.json", {"pretrained_cfg": {}}, "mean: Field required"),
        ("uni", "model_args", {"norm_layer": "rmsnorm"}, "sets norm_layer"),
        ("uni", "model_args", {"qk_norm": True}, "qk_norm to True"),
        ("uni", "model_args", {"act_layer": "gelu_tanh"}, "act_layer to 'gelu_tanh'"),
        ("uni", "model_args", {"no_embed_class": True}, "pos_embed has the shape"),
        ("timm_plain", "model_args", {"init_values": 1e-5}, "lacks tensors .* blocks.0.ls1.gamma"),
        ("virchow", "model_args", {"act_layer": "gelu"}, "act_layer to 'gelu'"),
        ("virchow", "config.json", {"architecture": "vit_base_patch16_224"}, "unknown gate"),
    ],
)
def test_a_setting_that_cannot_be_honored_is_refused(name, part, change, reason, tmp_path):
    files, arrays = seeded.tiny_case(name)
    (files.get(part) or files["config.json"][part]).update(change)
    assert_refused(seeded.write_checkpoint(tmp_path, files, arrays), reason)


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", b"{", "config.json is not valid JSON"),
        ("config.json", b"[]", "not a JSON object"),
        ("config.json", b"{}", "neither timm's architecture nor"),
        ("preprocessor_config.json", None, "no preprocessor_config.json.*image_mean"),
        ("model.safetensors", None, "(?s)is a pickle.*weights_only=True"),
        ("model.safetensors", b"version https://git-lfs", "not fully downloaded"),
        ("README.md", b"---\nlicense: [\n---\n", "README.md.* not valid YAML"),
    ],
)
def test_a_missing_or_damaged_file_is_named(folder, file, content, reason):
    if content is None:
        (folder / file).unlink()
    else:
        (folder / file).write_bytes(content)
    assert_refused(folder, reason)


def test_a_file_in_place_of_its_folder_is_refused(folder):
    assert_refused(folder / "model.safetensors", "Give the folder")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (errors.GatedRepoError("401", response=MagicMock()), "Accept its terms at https://huggingface.co/lab/encoder"),
        (errors.RepositoryNotFoundError("404", response=MagicMock()), "no such folder, and no such model"),
        (errors.LocalEntryNotFoundError("offline"), "Check the name and the connection"),
        (errors.HTTPError("timed out"), "config.json could not be fetched .* timed out"),
    ],
)
def test_a_model_that_cannot_be_fetched_gets_advice(hub, error, reason):
    hub.side_effect = error
    assert_refused("lab/encoder", reason)


def test_midnight_gets_the_normalization_on_its_card(folder, hub):
    (folder / "preprocessor_config.json").unlink()
    config = load_encoder("kaiko-ai/midnight").config
    assert config.mean == config.std == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("---\nlicense: cc-by-nc-nd-4.0\n---\n# Encoder", "cc-by-nc-nd-4.0"),
        ("\ufeff---\r\nlicense: mit\r\n---\r\n", "mit"),
        ("---\nlicense: other\nlicense_name: own\nlicense_link: LICENSE.pdf\n---\n", "own (LICENSE.pdf)"),
        ("---\nlicense: [mit, cc-by-4.0]\n---\n", "mit AND cc-by-4.0"),
        ("# Encoder", None),
    ],
)
def test_the_licence_comes_from_the_card(folder, card, licence):
    (folder / "README.md").write_bytes(card.encode())
    assert load_encoder(folder).licence == licence


def test_a_flat_timm_config_gives_its_normalization_and_licence(tmp_path):
    files, arrays = seeded.tiny_case("h_optimus")
    files["config.json"] |= files["config.json"].pop("pretrained_cfg") | {"license": "Apache 2.0"}
    encoder = load_encoder(seeded.write_checkpoint(tmp_path, files, arrays))
    assert (encoder.config.mean, encoder.licence) == ((0.707223, 0.578729, 0.703617), "Apache 2.0")

"""Given the same checkpoint and pixels, we give the tokens that `record.py` took from timm and transformers."""

import os

import huggingface_hub
import jax
import numpy as np
import pytest
from flax import nnx

from gleason_jax.networks.vit.from_timm import timm_layout
from gleason_jax.networks.vit.from_transformers import transformers_layout
from gleason_jax.networks.vit.module import VisionTransformer
from gleason_jax.networks.vit.pretrained import load_encoder
from gleason_jax.training.recipe import Teacher
from tests.encoders import seeded

features = nnx.jit(VisionTransformer.__call__)


def assert_close(found, expected, tolerance):
    assert expected.std() > 0.3
    print(f"largest difference {np.abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", seeded.TINY)
def test_every_token_of_a_tiny_network_equals_its_librarys(name, tmp_path):
    encoder = load_encoder(seeded.write_checkpoint(tmp_path, *seeded.tiny_case(name)))
    network = VisionTransformer(encoder.config, encoder.weights)
    for rows, columns in seeded.TINY_GRIDS:
        first, patches = jax.device_get(features(network, seeded.pixels(4 * rows, 4 * columns)))
        assert patches.shape[1:3] == (rows, columns)
        tokens = np.concatenate([first[:, None], patches.reshape(2, rows * columns, -1)], 1)
        assert_close(tokens, seeded.recorded(f"tiny {name} {rows}"), 3e-5)


@pytest.mark.parametrize("name", seeded.FULL_SIZE)
def test_a_full_size_pathology_encoder_has_a_place_for_every_tensor(name):
    record = seeded.recorded(f"full {name}")
    files, shapes = record["files"], {tensor: tuple(shape) for tensor, shape in record["shapes"].items()}
    if "preprocessor_config.json" in files:
        layout = transformers_layout(files["config.json"], files["preprocessor_config.json"], shapes)
    else:
        layout = timm_layout(files["config.json"], shapes)
    layout.check(shapes)
    assert (layout.config.heads, layout.config.norm_epsilon) == (record["heads"], record["epsilon"])


@pytest.mark.parametrize("name", seeded.REAL)
def test_a_real_encoder_equals_transformers(name):
    # The larger two are 690 MB, and the tiny networks above already take their ways through the code.
    is_fetched = name == Teacher().encoder or "GLEASON_JAX_ALL_ENCODERS" in os.environ
    try:
        huggingface_hub.hf_hub_download(name, "model.safetensors", local_files_only=not is_fetched)
    except OSError:
        pytest.skip("the Hugging Face Hub cannot be reached" if is_fetched else "set GLEASON_JAX_ALL_ENCODERS to fetch")
    encoder = load_encoder(name)
    assert encoder.licence == "apache-2.0"
    network = VisionTransformer(encoder.config, encoder.weights)
    for side in seeded.REAL_SIDES_PX:
        found = features(network, seeded.pixels(side, side)[:1])
        tokens = np.concatenate([found.class_token, found.mean_patch_token, found.patch_tokens[:, 0, 2]])
        assert_close(tokens, seeded.recorded(f"{name} {side}"), 1e-3)

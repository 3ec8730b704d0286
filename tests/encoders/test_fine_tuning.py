"""What a teacher needs of the vision transformer."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from gleason_jax.networks.vit.config import ViTConfig, weight_shapes
from gleason_jax.networks.vit.module import VisionTransformer, scaled_by_depth
from gleason_jax.networks.vit.pretrained import load_encoder
from tests.encoders import seeded

PIXELS = seeded.pixels(12, 16)
features = nnx.jit(VisionTransformer.__call__)
gradients = nnx.jit(nnx.grad(lambda network, key: network(PIXELS, key).mean_patch_token[:, 0].sum()))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return load_encoder(seeded.write_checkpoint(tmp_path_factory.mktemp("encoder"), *seeded.tiny_case("virchow2")))


def built(encoder, *dtype, **options):
    return VisionTransformer(encoder.config, encoder.weights, *dtype, **options)


def test_the_config_and_the_weights_come_back_as_they_went_in(encoder):
    assert hash(ViTConfig.model_validate_json(encoder.config.model_dump_json())) == hash(encoder.config)
    np.testing.assert_equal(built(encoder, jnp.bfloat16).weights(), encoder.weights)


def test_wrong_weights_sizes_and_rates_are_refused(encoder):
    with pytest.raises(ValueError, match=r"at blocks\.attention_out\.scale"):
        VisionTransformer(encoder.config.model_copy(update={"layer_scale": False}), encoder.weights)
    with pytest.raises(ValueError, match="14 × 12 px is not made of whole patches of 4 px"):
        built(encoder)(PIXELS[:, :, :14])
    with pytest.raises(ValueError, match="below 1"):
        built(encoder, drop_path=1)


def test_bfloat16_is_close_to_float32(encoder):
    exact, fast = (features(built(encoder, dtype), PIXELS).patch_tokens for dtype in (jnp.float32, jnp.bfloat16))
    assert fast.dtype == jnp.float32
    assert 1e-4 < np.abs(fast - exact).max() < 0.05


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs an NVIDIA GPU")
def test_flash_attention_equals_the_plain_one(encoder):
    # Flash attention needs heads whose width is a multiple of 8.
    config = encoder.config.model_copy(update={"heads": 3})
    plain, flash = (VisionTransformer(config, encoder.weights, jnp.bfloat16, attention=way) for way in ("xla", "cudnn"))
    np.testing.assert_allclose(features(flash, PIXELS).patch_tokens, features(plain, PIXELS).patch_tokens, atol=0.05)
    for found, expected in zip(*(jax.tree.leaves(gradients(one, None)) for one in (flash, plain)), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.05 * np.abs(expected).max())


def test_paths_are_dropped_only_with_a_key_and_for_each_image_apart(encoder):
    copies, network = PIXELS[:1].repeat(200, 0), built(encoder, drop_path=0.2)
    whole = seeded.recorded("tiny virchow2 5")[:, 0]
    np.testing.assert_allclose(features(network, seeded.pixels(20, 20)).class_token, whole, atol=3e-5)
    tokens = features(network, copies, jax.random.key(0)).class_token
    _, counts = np.unique(np.round(tokens[:, 0], 4), return_counts=True)
    # The three blocks drop each of their two branches with the chances 0, 0.1 and 0.2.
    assert counts.max() / 200 == pytest.approx((0.9 * 0.8) ** 2, abs=0.1)
    factors = network._kept_paths(5000, jax.random.key(0))
    np.testing.assert_allclose(factors.mean((1, 2, 3, 4)), 1, atol=0.02)


def test_every_parameter_gets_a_float32_gradient_with_or_without_recomputing(encoder):
    networks = (built(encoder, jnp.bfloat16, drop_path=0.1, recompute=recompute) for recompute in (False, True))
    kept, recomputed = (jax.tree.leaves(gradients(network, jax.random.key(1))) for network in networks)
    assert len(kept) == len(encoder.weights)
    for expected, found in zip(jax.device_get(kept), jax.device_get(recomputed), strict=True):
        assert expected.dtype == np.float32 and expected.any()
        np.testing.assert_allclose(found, expected, atol=0.03 * np.abs(expected).max())


def test_the_rate_falls_with_each_layer_down(encoder):
    teacher = nnx.Dict(encoder=built(encoder), head=nnx.Linear(48, 4, rngs=nnx.Rngs(0)))
    by_depth = optax.stateless(lambda updates, _: scaled_by_depth(updates, 0.5, encoder.config.depth))
    optimizer = nnx.Optimizer(teacher, optax.chain(optax.sgd(1), by_depth), wrt=nnx.Param)
    nnx.jit(nnx.Optimizer.update)(optimizer, teacher, jax.tree.map(np.ones_like, nnx.state(teacher, nnx.Param)))
    np.testing.assert_array_equal(teacher["head"].bias[...], -1)
    rates = {"norm": 1, "blocks": np.array([0.125, 0.25, 0.5]), "embedding": 0.0625}
    for name, after in teacher["encoder"].weights().items():
        np.testing.assert_allclose((encoder.weights[name] - after).T - rates[name.split(".")[0]], 0, atol=1e-6)


def test_the_compiled_program_does_not_grow_with_depth(encoder):
    def products(depth):
        config = encoder.config.model_copy(update={"depth": depth})
        network = VisionTransformer(config, {name: np.zeros(shape) for name, shape in weight_shapes(config).items()})
        return features.lower(network, PIXELS).as_text().count("dot_general")

    assert products(2) == products(40) > 0

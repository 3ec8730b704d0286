import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from gleason_jax.networks.xception.architecture import SKIP, Architecture
from gleason_jax.networks.xception.module import Xception
from gleason_jax.networks.xception.size import flops, parameter_count
from gleason_jax.networks.xception.supernet import Supernet, as_table

WIDTH = 0.02
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 128, 128, 3), np.uint8)
TISSUE = np.array([[[1, 1], [0, 1]], [[1, 0], [1, 1]]], bool)
apply = nnx.jit(lambda network: network(PIXELS, TISSUE))


@pytest.fixture(scope="module")
def supernet():
    return Supernet(WIDTH)


def run(supernet, shares):
    supernet.shares[...] = jnp.asarray(shares, jnp.float32)
    return np.asarray(apply(supernet))


# Between them, every decision takes every option.
@pytest.mark.parametrize("turn", range(4))
def test_a_path_is_the_stand_alone_network(supernet, turn):
    kernels = [
        ((3, 5, 7, SKIP) if 3 <= n < 11 else (3, 5, 7))[(n + turn) % (4 if 3 <= n < 11 else 3)] for n in range(13)
    ]
    alone = Xception(Architecture(kernels, WIDTH))
    alone.load_weights(supernet.weights_of(alone.architecture))
    expected = apply(alone)
    assert expected.std() > 0.1
    np.testing.assert_allclose(run(supernet, as_table(kernels)), expected, atol=2e-3)


def test_warm_up_runs_the_mean_of_the_options(supernet):
    shares = as_table([3, 3, 3, *[SKIP] * 8, 3, 7])
    expected, saved = Supernet(WIDTH), supernet.weights()
    for layer in ("closing_1", "closing_2"):
        kernels = [np.pad(saved[f"{layer}.depthwise{k}"], [((7 - k) // 2,) * 2] * 2 + [(0, 0)]) for k in (3, 5, 7)]
        saved[f"{layer}.depthwise7"] = np.mean(kernels, 0)
    expected.load_weights(saved)
    alone = run(expected, shares)
    shares[-1] = 1 / 3, 1 / 3, 1 / 3, 0
    np.testing.assert_allclose(run(supernet, shares), alone, atol=1e-3)


def test_sizes_match_the_published_xception():
    # Chollet gives 22,855,952 with a head of 1,000 classes.
    assert parameter_count(Architecture(classes=1000)) == 22_855_952
    # It is listed with 8.4 billion multiply-adds at 299 px, where its sizes are rounded up.
    assert flops(Architecture(), 299) / 2 == pytest.approx(8.4e9, rel=0.03)

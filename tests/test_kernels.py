import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gleason_kernels
from gleason_jax.inference.plan import neighbor_table
from gleason_kernels import reference


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same_with_gradients(fast, plain, *inputs):
    def both(function):
        result, pull_back = jax.vjp(function, *inputs)
        return result, *pull_back(normal(9, *result.shape))

    for found, expected in zip(jax.jit(lambda: both(fast))(), both(plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [3, 5, 7])
def test_depthwise(size):
    x, kernel = normal(0, 2, 11, 14, 8), normal(1, size, size, 8)
    np.testing.assert_allclose(jax.jit(gleason_kernels.depthwise)(x, kernel), reference.depthwise(x, kernel), atol=1e-5)


def plain_padded(x, kernel):
    margin = (len(kernel) // 2,) * 2
    return reference.depthwise(jnp.pad(x, ((0, 0), margin, margin, (0, 0))), kernel)


# Channels in eights take the CPU's own kernel, and the others take what a GPU runs.
@pytest.mark.parametrize(
    ("size", "shape"),
    [(3, (2, 11, 14, 8)), (5, (3, 1, 1, 24)), (7, (2, 2, 3, 16)), (3, (1, 37, 9, 512)), (5, (2, 6, 7, 3))],
)
def test_padded_depthwise(size, shape):
    kernel = normal(1, size, size, shape[-1])
    assert_same_with_gradients(gleason_kernels.padded_depthwise, plain_padded, normal(0, *shape), kernel)


@pytest.mark.parametrize("size", [3, 5, 7])
def test_a_size_chosen_at_run_time_uses_only_the_central_taps(size):
    kept = slice(3 - size // 2, 4 + size // 2)
    assert_same_with_gradients(
        lambda x, kernel: gleason_kernels.padded_depthwise(x, kernel, jnp.array(size)),
        lambda x, kernel: plain_padded(x, kernel[kept, kept]),
        normal(0, 2, 9, 6, 8),
        normal(1, 7, 7, 8),
    )


def test_depthwise_sums_bfloat16_in_float32():
    x, kernel = jnp.asarray(normal(0, 2, 12, 12, 8), jnp.bfloat16), normal(1, 7, 7, 8)
    found = gleason_kernels.depthwise(x, kernel)
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(
        found.astype(np.float32), reference.depthwise(x.astype(np.float32), kernel), rtol=2**-8, atol=1e-5
    )


def test_max_pool():
    assert_same_with_gradients(gleason_kernels.max_pool, reference.max_pool, normal(0, 2, 9, 13, 8))


def test_max_pool_gives_a_tie_one_winner():
    gradient = jax.grad(lambda x: gleason_kernels.max_pool(x).sum())(jnp.zeros((1, 5, 7, 1)))
    assert gradient.sum() == 6


@pytest.mark.parametrize(("size", "before", "after"), [(8, 1, 1), (4, 0, 1), (2, 3, 3), (8, 2, 5)])
def test_borders_are_the_dense_image_around_each_block(size, before, after):
    cells = np.argwhere(np.random.default_rng(size).random((5, 6)) < 0.6)
    blocks, table = normal(0, len(cells), size, size, 3), jnp.asarray(neighbor_table(cells, 2))
    dense = np.zeros((9 * size, 10 * size, 3), np.float32)
    corners = (cells + 2) * size
    for (top, left), block in zip(corners, blocks, strict=True):
        dense[top : top + size, left : left + size] = block
    expected = np.stack([dense[y - before : y + size + after, x - before : x + size + after] for y, x in corners])
    for version in (gleason_kernels, reference):
        np.testing.assert_array_equal(version.with_border(jnp.asarray(blocks), table, before, after), expected)
    np.testing.assert_array_equal(gleason_kernels.presence(table, size, before, after), expected[..., :1] != 0)


def test_a_border_wider_than_the_table_is_refused():
    with pytest.raises(ValueError, match="too small"):
        gleason_kernels.with_border(jnp.zeros((1, 2, 2, 1)), jnp.zeros((1, 3, 3), int), 3, 3)

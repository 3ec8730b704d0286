import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason_jax.inference.plan import neighbor_table
from gleason_kernels import convolve, reference

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they are for the CPU")
fused = pytest.importorskip("gleason_kernels.cpu.fused")

# The largest error, as a share of the result's spread.
TOLERANCES = {32: 1e-5, 16: 2e-3, 8: 0.12}
TABLE = jnp.asarray(neighbor_table(np.argwhere(np.random.default_rng(0).random((4, 4)) < 0.7), 2))


def pointwise(x, kernel, bits):
    layer = fused.pack_layer(kernel[None, None], np.zeros(kernel.shape[1]), None, bits)
    blocks, alone = fused.Blocks(jnp.asarray(x, jnp.float32), x.shape[1]), jnp.arange(len(x)).reshape(-1, 1, 1)
    return fused.fused_layer(blocks, alone, jnp.array(len(x)), fused.Window(1, 1, 0), (0, 0), layer, kernel.shape[1])


@given(
    st.integers(0, 10**6),
    st.sampled_from([3, 5, 7]),
    st.sampled_from([2, 4, 8]),
    st.sampled_from([8, 16, 32]),
    st.booleans(),
)
def test_a_fused_layer_is_its_steps_one_after_another(seed, size, side, bits, relu):
    generator = np.random.default_rng(seed)
    inputs, outputs = generator.choice([8, 24, 72]), generator.choice([8, 40, 104])
    x, addend = (generator.normal(size=(len(TABLE), side, side, c)).astype(np.float32) for c in (inputs, outputs))
    taps, kernel, bias = (generator.normal(size=shape) for shape in ((size, size, inputs), (inputs, outputs), outputs))
    layer, count = fused.pack_layer(kernel[None, None], bias, taps, bits), len(TABLE) - 1
    window = fused.Window(size, 1, size // 2)
    found = fused.fused_layer(
        fused.Blocks(x, side), TABLE, jnp.array(count), window, (0, 0), layer, outputs, (relu, not relu), addend
    )
    framed = np.asarray(reference.with_border(jnp.asarray(x.clip(0) if relu else x), TABLE, size // 2, size // 2))
    windows = np.lib.stride_tricks.sliding_window_view(framed, (size, size), (1, 2))
    expected = np.einsum("nyxcij,ijc->nyxc", windows, taps) @ kernel + bias
    expected = (expected if relu else expected.clip(0)) + addend
    np.testing.assert_allclose(found[:count], expected[:count], atol=expected.std() * TOLERANCES[bits])


@pytest.mark.parametrize("bits", [8, 16])
def test_integer_sums_cannot_overflow_and_keep_each_rows_scale(bits):
    # Rows and columns that point the same way give the largest sums; a lone spike gives the largest element.
    kernel = np.hstack([np.ones((2048, 4)), -np.ones((2048, 2)), np.eye(2048)[:, :2]])
    rows = np.stack([np.full(2048, 1e6), np.full(2048, -1e-6), 1e3 * np.eye(2048)[0], np.zeros(2048)]).reshape(
        1, 2, 2, -1
    )
    found = pointwise(rows, kernel, bits)
    if bits == 16:
        assert not np.array_equal(found, pointwise(rows, kernel, 32))
    np.testing.assert_allclose(found, rows @ kernel, rtol=2e-3)


def test_eight_bits_are_the_stated_integer_product():
    generator = np.random.default_rng(0)
    x, kernel = generator.normal(size=(2, 4, 4, 80)), generator.normal(size=(80, 72))

    def rounded(values, axis):
        step = np.abs(values).max(axis, keepdims=True) / 127
        return np.rint(values / step) * step

    found = pointwise(x, kernel, 8)
    np.testing.assert_allclose(found, rounded(x, -1) @ rounded(kernel, 0), atol=1e-4)
    assert np.abs(found - x @ kernel).max() > 0.01


@pytest.mark.parametrize("bits", TOLERANCES)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_stays_so_and_spoils_no_other_pixel(bits, value):
    x = np.ones((1, 2, 2, 64))
    x[0, 0, 1, 5] = value
    assert np.isfinite(pointwise(x, np.ones((64, 64)), bits)).all(-1).tolist() == [[[True, False], [True, True]]]


def test_a_frame_or_table_too_small_is_refused_before_any_memory_is_read():
    x, window = jnp.zeros((len(TABLE), 4, 4, 8)), fused.Window(3, 2, 0)
    with pytest.raises(ValueError, match="too narrow"):
        fused.fused_layer(fused.Blocks(x, 4, frame=0), TABLE, jnp.array(1), window, (0, 0))
    with pytest.raises(ValueError, match="too small"):
        fused.fused_layer(fused.Blocks(x, 4), TABLE, jnp.array(1), window, (5, 0))


@pytest.mark.parametrize(("stride", "bits"), [(1, 32), (1, 16), (2, 16), (1, 8)])
def test_a_full_convolution_takes_its_border_from_the_neighbors(stride, bits):
    generator, window = np.random.default_rng(0), fused.Window(3, stride, 2 - stride)
    x, kernel = (generator.normal(size=shape).astype(np.float32) for shape in ((len(TABLE), 8, 8, 24), (3, 3, 24, 40)))
    layer = fused.pack_layer(kernel, np.zeros(40), None, bits)
    found = fused.fused_layer(fused.Blocks(x, 8), TABLE, jnp.array(len(TABLE)), window, (0, 0), layer, 40)
    expected = convolve(reference.with_border(jnp.asarray(x), TABLE, 2 - stride, 1), kernel, stride)
    np.testing.assert_allclose(found, expected, atol=expected.std() * TOLERANCES[bits])

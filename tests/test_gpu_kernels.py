import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu

from gleason_jax.inference.plan import neighbor_table
from gleason_kernels import reference
from gleason_kernels.gpu import choice
from gleason_kernels.gpu.choice import Case, Verdict, run_trials, winning_cases
from gleason_kernels.gpu.depthwise import bordered_depthwise
from gleason_kernels.gpu.trial import try_case

# Neighbors at a side, at a corner, and across a gap.
TABLE = jnp.asarray(neighbor_table(np.array([(0, 0), (0, 1), (1, 2), (2, 0)]), 2))
HAS_GPU = jax.default_backend() == "gpu"


def inputs(size, side, channels, dtype):
    generator = np.random.default_rng(size)
    blocks = jnp.asarray(generator.normal(size=(len(TABLE), side, side, channels)), dtype)
    return blocks, TABLE, jnp.asarray(generator.normal(size=(size, size, channels)) / size, jnp.float32)


def plain(blocks, neighbors, kernel, relu):
    framed = reference.with_border(blocks.astype(jnp.float32), neighbors, len(kernel) // 2, len(kernel) // 2)
    return reference.depthwise(jnp.maximum(framed, 0) if relu else framed, kernel)


@pytest.mark.skipif(not (HAS_GPU or hasattr(mosaic_gpu, "InterpretGPUParams")), reason="this JAX has no interpreter")
@pytest.mark.parametrize(
    ("size", "side", "channels", "dtype", "relu"),
    [(3, 4, 264, "float32", True), (5, 2, 136, "bfloat16", False), (7, 2, 128, "float32", True)],
)
def test_the_kernel_matches_the_reference(size, side, channels, dtype, relu):
    arguments = *inputs(size, side, channels, dtype), relu
    found = bordered_depthwise(*arguments, interpret=None if HAS_GPU else mosaic_gpu.InterpretGPUParams())
    tolerance = 2**-8 if dtype == "bfloat16" else 1e-5
    np.testing.assert_allclose(found.astype(np.float32), plain(*arguments), rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize(("side", "channels", "dtype"), [(8, 728, "bfloat16"), (2, 184, "float32")])
def test_the_kernel_lowers_for_cuda(size, side, channels, dtype):
    traced = jax.jit(functools.partial(bordered_depthwise, relu=True)).trace(*inputs(size, side, channels, dtype))
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_a_trial_tells_a_right_kernel_from_one_that_forgets_its_relu():
    case = Case(2, 8, 3, "float32", True)
    assert try_case(case, plain, blocks=40).matches
    assert not try_case(case, lambda *arguments, relu: plain(*arguments, False), blocks=40).matches


def test_a_kernel_must_match_and_be_faster_and_is_tried_once(tmp_path, monkeypatch):
    verdicts = {3: Verdict(True, 2, 1), 5: Verdict(True, 1, 2), 7: Verdict(False, 2, 1)}
    cases, tried = [Case(8, channels, size, "bfloat16", True) for size in verdicts for channels in (64, 728)], []
    monkeypatch.setattr(choice, "run_trials", lambda some: tried.extend(some) or [verdicts[c.size] for c in some])
    for _ in range(2):
        assert winning_cases(cases, jax.devices()[0], tmp_path) == {Case(8, 728, 3, "bfloat16", True)}
    assert len(tried) == 3


@pytest.mark.skipif(HAS_GPU, reason="the kernel can run here")
def test_a_kernel_that_cannot_run_loses_without_harm():
    (verdict,) = run_trials([Case(2, 128, 3, "float32", False)])
    assert not verdict.is_win and "Error" in verdict.error

"""The trial of training's depthwise kernels beside XLA."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gleason_kernels.depthwise import gradients_by_xla, padded_by_xla
from gleason_kernels.gpu import padded_depthwise
from gleason_kernels.gpu.trials import Verdict, cached_verdicts, compare


class PaddedTrial(NamedTuple):
    size: int
    # Neither the images nor the channels fill whole tiles.
    shape: tuple[int, ...] = (32, 52, 60, 184)

    def judge(self) -> Verdict:
        key = jax.random.key(0, impl="rbg")
        x, cotangent = jax.random.normal(key, (2, *self.shape), jnp.bfloat16)
        kernel = jax.random.normal(key, (self.size, self.size, self.shape[-1])) / self.size
        by_xla = jax.jit(padded_by_xla), jax.jit(gradients_by_xla)
        return compare(
            lambda: (by_xla[0](x, kernel), *by_xla[1](x, kernel, cotangent)),
            lambda: (padded_depthwise.convolve(x, kernel), *padded_depthwise.gradients(x, kernel, cotangent)),
            "bfloat16",
        )


@functools.cache
def wins_at(size: int) -> bool:
    """Whether the kernels for `size` × `size` taps have won their trial on this process's kind of device."""
    return cached_verdicts([PaddedTrial(size)], jax.local_devices()[0])[PaddedTrial(size)].is_win

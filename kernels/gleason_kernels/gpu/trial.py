"""Tries the kernel beside XLA on this process's first device, and prints a line of JSON for each case.

python -m gleason_kernels.gpu.trial '[[8, 728, 3, "bfloat16", true]]'
"""

import functools
import json
import statistics
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import gleason_kernels
from gleason_kernels.gpu.choice import Case, Verdict
from gleason_kernels.gpu.depthwise import bordered_depthwise

_BLOCKS, _REPEATS = 1024, 20


def try_case(case: Case, kernel: Callable[..., jax.Array] = bordered_depthwise, blocks: int = _BLOCKS) -> Verdict:
    generator, radius = np.random.default_rng(0), case.size // 2
    reach = -(-radius // case.side)
    # Blocks on a grid 32 wide, with a tenth of their neighbors absent.
    offsets = np.arange(-reach, reach + 1)
    table = (np.arange(blocks)[:, None, None] + 32 * offsets[:, None] + offsets) % blocks
    table[generator.random(table.shape) < 0.1] = gleason_kernels.ABSENT
    x = jnp.asarray(generator.standard_normal((blocks, case.side, case.side, case.channels), np.float32), case.dtype)
    taps = generator.standard_normal((case.size, case.size, case.channels), np.float32) / case.size
    inputs = x, jnp.asarray(table, jnp.int32), jnp.asarray(taps)

    def by_xla(x: jax.Array, neighbors: jax.Array, taps: jax.Array) -> jax.Array:
        framed = gleason_kernels.with_border(x, neighbors, radius, radius)
        return gleason_kernels.depthwise(jnp.maximum(framed, 0) if case.relu else framed, taps)

    versions = jax.jit(by_xla), jax.jit(functools.partial(kernel, relu=case.relu))
    expected, found = (np.asarray(version(*inputs), np.float32) for version in versions)
    tolerance = 2**-7 if case.dtype == "bfloat16" else 1e-4
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(_REPEATS):
        for version, times in zip(versions, seconds, strict=True):
            started = time.perf_counter()
            # Several at once, so that the launches' delay does not count.
            jax.block_until_ready([version(*inputs) for _ in range(4)])
            times.append((time.perf_counter() - started) / 4)
    xla_seconds, kernel_seconds = map(statistics.median, seconds)
    return Verdict(bool(np.allclose(found, expected, tolerance, tolerance)), xla_seconds, kernel_seconds)


if __name__ == "__main__":
    for fields in json.loads(sys.argv[1]):
        try:
            verdict = try_case(Case(*fields))
        except Exception as error:  # Whatever a device or a compiler objects to, XLA serves.
            verdict = Verdict(error=f"{type(error).__name__}: {error}"[:300])
        print(json.dumps(verdict._asdict()), flush=True)

"""Max pooling."""

import functools
import itertools

import jax
import jax.numpy as jnp

from gleason_kernels import reference


@jax.custom_jvp
def max_pool(x: jax.Array) -> jax.Array:
    """Unpadded 3 × 3 maximum with stride 2: `[n, 2h + 1, 2w + 1, c]` to `[n, h, w, c]`."""
    height, width = x.shape[1] - 2, x.shape[2] - 2
    corners = itertools.product(range(3), repeat=2)
    shifts = (
        jax.lax.slice(x, (0, top, left, 0), (len(x), top + height, left + width, x.shape[3]), (1, 2, 2, 1))
        for top, left in corners
    )
    return functools.reduce(jnp.maximum, shifts)


@max_pool.defjvp
def _differentiate(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    # The gradient of `maximum` finds the winner by equality, which fails when XLA recomputes the
    # input with other rounding. The windowed reduction picks it in one pass.
    return jax.jvp(reference.max_pool, primals, tangents)

"""The plainest statement of each operation. Slow; for tests."""

import jax
import jax.numpy as jnp
from jax import lax


def depthwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel[:, :, None, :],
        (1, 1),
        "VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
        precision=lax.Precision.HIGHEST,
    )


def max_pool(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")


def with_border(blocks: jax.Array, neighbors: jax.Array, before: int, after: int) -> jax.Array:
    count, span, _ = neighbors.shape
    size = blocks.shape[1]
    around = jnp.where((neighbors >= 0)[..., None, None, None], blocks[neighbors], 0)
    mosaic = around.transpose(0, 1, 3, 2, 4, 5).reshape(count, span * size, span * size, -1)
    kept = slice(span // 2 * size - before, (span // 2 + 1) * size + after)
    return mosaic[:, kept, kept]

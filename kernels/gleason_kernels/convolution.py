"""Convolution across channels."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1, result_type: DTypeLike | None = None) -> jax.Array:
    """Unpadded convolution of `[n, h, w, inputs]` with `[k, k, inputs, outputs]`."""
    # A GPU would otherwise round float32 operands to 10 bits.
    precision = None if x.dtype == jnp.bfloat16 else lax.Precision.HIGHEST
    if kernel.shape[0] == 1:
        if stride > 1:
            # XLA 0.11 aborts on a GPU when it tries to fuse a strided slice into the product.
            x = lax.optimization_barrier(lax.slice(x, (0, 0, 0, 0), x.shape, (1, stride, stride, 1)))
        rows = x.reshape(-1, x.shape[-1])
        product = jnp.dot(rows, kernel[0, 0], precision=precision, preferred_element_type=result_type)
        return product.reshape(*x.shape[:-1], -1)
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        "VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=precision,
        preferred_element_type=result_type,
    )

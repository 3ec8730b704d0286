"""Depthwise convolution as shifted multiply-adds: XLA's grouped convolution is far slower on a CPU."""

import functools
import itertools
import operator
from collections.abc import Iterator

import jax
import jax.numpy as jnp


@jax.custom_vjp
def depthwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Unpadded convolution of `[n, h, w, c]` with `[k, k, c]`, to `[n, h - k + 1, w - k + 1, c]`.

    Sums are kept in float32 or wider; the result has the type of `x`.
    """
    size = kernel.shape[0]
    wide = jnp.promote_types(x.dtype, jnp.float32)
    taps = kernel.astype(wide).reshape(size * size, -1)
    products = (shifted.astype(wide) * taps[tap] for tap, shifted in enumerate(_shifts(x, size)))
    return functools.reduce(operator.add, products).astype(x.dtype)


def _shifts(x: jax.Array, size: int) -> Iterator[jax.Array]:
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    for row, column in itertools.product(range(size), repeat=2):
        yield x[:, row : row + height, column : column + width]


def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return depthwise(x, kernel), (x, kernel)


def _backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Autodiff would pad and add k * k full-size arrays; one flipped convolution does the same.
    x, kernel = saved
    size = kernel.shape[0]
    margin = (size - 1, size - 1)
    x_gradient = depthwise(jnp.pad(cotangent, ((0, 0), margin, margin, (0, 0))), kernel[::-1, ::-1])
    wide = cotangent.astype(jnp.promote_types(x.dtype, jnp.float32))
    taps = [(shifted * wide).sum((0, 1, 2)) for shifted in _shifts(x, size)]
    return x_gradient, jnp.stack(taps).reshape(kernel.shape).astype(kernel.dtype)


depthwise.defvjp(_forward, _backward)

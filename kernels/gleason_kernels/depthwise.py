"""Depthwise convolution as shifted multiply-adds: XLA's grouped convolution is far slower on a CPU."""

import functools
import itertools
import operator
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import lax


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
    # Without the barrier, whatever made `x` is fused in and redone for every tap.
    x = lax.optimization_barrier(x)
    return depthwise(x, kernel), (x, kernel)


def _backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Autodiff would pad and add k * k full-size arrays; one flipped convolution does the same.
    x, kernel = saved
    margin = (kernel.shape[0] - 1,) * 2
    padded = lax.optimization_barrier(jnp.pad(cotangent, ((0, 0), margin, margin, (0, 0))))
    taps = lax.platform_dependent(x, cotangent, cpu=_tap_gradients_by_row, default=_tap_gradients)
    return depthwise(padded, kernel[::-1, ::-1]), taps.reshape(kernel.shape).astype(kernel.dtype)


def _tap_products(x: jax.Array, cotangent: jax.Array) -> list[jax.Array]:
    wide = cotangent.astype(jnp.promote_types(x.dtype, jnp.float32))
    return [shifted * wide for shifted in _shifts(x, x.shape[1] - cotangent.shape[1] + 1)]


def _tap_gradients(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    return jnp.stack([product.sum((0, 1, 2)) for product in _tap_products(x, cotangent)])


def _tap_gradients_by_row(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    """On a CPU each whole-array product would be written to memory. A row's stay in cache."""
    size = x.shape[1] - cotangent.shape[1] + 1

    def add_row(row: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        rows = lax.dynamic_slice_in_dim(x, row, size, 1), lax.dynamic_slice_in_dim(cotangent, row, 1, 1)
        return list(map(operator.add, sums, _tap_products(*lax.optimization_barrier(rows))))

    zeros = jnp.zeros_like(cotangent[:, :1], jnp.promote_types(x.dtype, jnp.float32))
    return jnp.stack(lax.fori_loop(0, cotangent.shape[1], add_row, [zeros] * size**2)).sum((1, 2, 3))


depthwise.defvjp(_forward, _backward)

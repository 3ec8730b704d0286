"""Depthwise convolution as shifted multiply-adds: XLA's grouped convolution is far slower."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gleason_kernels.cpu.verdict import verdict_on


def depthwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Unpadded convolution of `[n, h, w, c]` with `[k, k, c]`, to `[n, h - k + 1, w - k + 1, c]`.

    Sums are kept in float32 or wider; the result has the type of `x`.
    """
    size = kernel.shape[0]
    wide = jnp.promote_types(x.dtype, jnp.float32)
    taps = kernel.astype(wide).reshape(size * size, -1)
    products = (shifted.astype(wide) * taps[tap] for tap, shifted in enumerate(_shifts(x, size)))
    return functools.reduce(operator.add, products).astype(x.dtype)


@jax.custom_vjp
def padded_depthwise(x: jax.Array, kernel: jax.Array, size: jax.Array | None = None) -> jax.Array:
    """Depthwise convolution of `[n, h, w, c]` with `[k, k, c]`, zero-padded to keep the shape, with fast gradients.

    With `size`, an odd number from 3 up that need not be known when compiling, only the kernel's
    central `size` × `size` taps are computed.
    """
    return _at_size(lambda known: _convolve(x, _center(kernel, known)), len(kernel), size)


def _forward(x: jax.Array, kernel: jax.Array, size: jax.Array | None) -> tuple[jax.Array, tuple]:
    return padded_depthwise(x, kernel, size), (x, kernel, size)


def _backward(saved: tuple, cotangent: jax.Array) -> tuple:
    x, kernel, size = saved

    def gradients(known: int) -> tuple[jax.Array, jax.Array]:
        margin = ((len(kernel) - known) // 2,) * 2
        taps = jnp.pad(_tap_gradients(x, cotangent, known), (margin, margin, (0, 0)))
        # Autodiff would pad and add k * k full-size arrays; one flipped convolution does the same.
        return _convolve(cotangent, _center(kernel, known)[::-1, ::-1]), taps.astype(kernel.dtype)

    return *_at_size(gradients, len(kernel), size), None


padded_depthwise.defvjp(_forward, _backward)


def _at_size(function: Callable, largest: int, size: jax.Array | None) -> Any:
    if size is None:
        return function(largest)
    return lax.switch(size // 2 - 1, [functools.partial(function, known) for known in range(3, largest + 1, 2)])


def _center(kernel: jax.Array, size: int) -> jax.Array:
    kept = slice((len(kernel) - size) // 2, (len(kernel) + size) // 2)
    return kernel[kept, kept]


def _has_cpu_kernel(x: jax.Array) -> bool:
    fits = jax.default_backend() == "cpu" and x.dtype.itemsize <= 4 and x.shape[-1] % 8 == 0
    return fits and verdict_on("depthwise").is_usable


def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if _has_cpu_kernel(x):
        from gleason_kernels.cpu.depthwise import convolve

        return convolve(x, kernel)
    return depthwise(_framed(x, len(kernel)), kernel)


def _tap_gradients(x: jax.Array, cotangent: jax.Array, size: int) -> jax.Array:
    if _has_cpu_kernel(x):
        from gleason_kernels.cpu.depthwise import tap_gradients

        return tap_gradients(x, cotangent, size)
    wide = cotangent.astype(jnp.promote_types(x.dtype, jnp.float32))
    sums = [(shifted * wide).sum((0, 1, 2)) for shifted in _shifts(_framed(x, size), size)]
    return jnp.stack(sums).reshape(size, size, -1)


def _framed(x: jax.Array, size: int) -> jax.Array:
    margin = (size // 2,) * 2
    # Without the barrier, whatever made `x` is fused in and redone for every tap.
    return lax.optimization_barrier(jnp.pad(x, ((0, 0), margin, margin, (0, 0))))


def _shifts(x: jax.Array, size: int) -> Iterator[jax.Array]:
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    for row, column in itertools.product(range(size), repeat=2):
        yield x[:, row : row + height, column : column + width]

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
from gleason_kernels.gpu.trials import has_hopper_kernels
from gleason_kernels.machine import kernels_are_off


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
        by_x, by_taps = _gradients(x, _center(kernel, known), cotangent)
        margin = ((len(kernel) - known) // 2,) * 2
        return by_x, jnp.pad(by_taps, (margin, margin, (0, 0))).astype(kernel.dtype)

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


def _has_gpu_kernel(x: jax.Array, size: int) -> bool:
    # XLA cannot split a kernel's work between devices.
    fits = jax.device_count() == 1 and x.dtype == jnp.bfloat16 and x.shape[-1] % 8 == 0
    if not (fits and has_hopper_kernels(jax.devices()[0])) or kernels_are_off():
        return False
    from gleason_kernels.gpu.padded_trial import wins_at

    return wins_at(size)


def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if _has_cpu_kernel(x):
        from gleason_kernels.cpu.depthwise import convolve

        return convolve(x, kernel)
    if _has_gpu_kernel(x, len(kernel)):
        from gleason_kernels.gpu import padded_depthwise as on_gpu

        return on_gpu.convolve(x, kernel)
    return padded_by_xla(x, kernel)


def _gradients(x: jax.Array, kernel: jax.Array, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    if _has_cpu_kernel(x):
        from gleason_kernels.cpu.depthwise import convolve, tap_gradients

        return convolve(cotangent, kernel[::-1, ::-1]), tap_gradients(x, cotangent, len(kernel))
    if _has_gpu_kernel(x, len(kernel)):
        from gleason_kernels.gpu import padded_depthwise as on_gpu

        return on_gpu.gradients(x, kernel, cotangent)
    return gradients_by_xla(x, kernel, cotangent)


def padded_by_xla(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`padded_depthwise` without any kernel."""
    return depthwise(_framed(x, len(kernel)), kernel)


def gradients_by_xla(x: jax.Array, kernel: jax.Array, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`padded_depthwise`'s gradients for `x` and for `kernel`, without any kernel."""
    size, wide = len(kernel), cotangent.astype(jnp.promote_types(x.dtype, jnp.float32))
    sums = [(shifted * wide).sum((0, 1, 2)) for shifted in _shifts(_framed(x, size), size)]
    # Autodiff would pad and add k * k full-size arrays; one flipped convolution does the same.
    return padded_by_xla(cotangent, kernel[::-1, ::-1]), jnp.stack(sums).reshape(size, size, -1)


def _framed(x: jax.Array, size: int) -> jax.Array:
    margin = (size // 2,) * 2
    # Without the barrier, whatever made `x` is fused in and redone for every tap.
    return lax.optimization_barrier(jnp.pad(x, ((0, 0), margin, margin, (0, 0))))


def _shifts(x: jax.Array, size: int) -> Iterator[jax.Array]:
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    for row, column in itertools.product(range(size), repeat=2):
        yield x[:, row : row + height, column : column + width]

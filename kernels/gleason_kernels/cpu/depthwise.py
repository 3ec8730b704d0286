"""Zero-padded depthwise convolution in float32, and its kernel's gradient.

An item is a band of rows. It is copied into a frame of zeros that stays in cache, so the taps need no checks.
"""

from typing import Any

import jax
import jax.numpy as jnp

from gleason_kernels.cpu.ffi import Task, operand, result, setting
from gleason_kernels.cpu.pointers import inlined, memcpy, memset, routine
from gleason_kernels.cpu.vectors import FLOAT_BYTES, Vector, bytes_of, load_like, multiply_add, store, zeros_of

# Output pixels that share each loaded tap.
RUN = 4
_BAND_BYTES = 128 * 1024
# Channels come in eights, which a wider vector would overrun.
_eight_zeros = zeros_of(Vector("f32", 8))


@inlined
def _convolve_row(
    zero: Any, ring: int, top: int, row_bytes: int, pixel: int, taps: int, size: int, target: int, width: int
) -> None:
    for left in range(0, width, RUN):
        for channel in range(0, pixel, bytes_of(zero)):
            first = second = third = fourth = zero
            for row in range(size):
                start = ring + (top + row - (size if top + row >= size else 0)) * row_bytes + left * pixel + channel
                a, b, c = load_like(zero, start), load_like(zero, start + pixel), load_like(zero, start + 2 * pixel)
                for column in range(size):
                    d, tap = (
                        load_like(zero, start + (column + 3) * pixel),
                        load_like(zero, taps + (row * size + column) * pixel + channel),
                    )
                    first, second = multiply_add(a, tap, first), multiply_add(b, tap, second)
                    third, fourth = multiply_add(c, tap, third), multiply_add(d, tap, fourth)
                    a, b, c = b, c, d
            # Sums past the row's end land on its last pixel, and are overwritten. With a branch for each, LLVM
            # would compute the four one after the other.
            for back, sums in enumerate((fourth, third, second, first)):
                store(target + min(left + RUN - 1 - back, width - 1) * pixel + channel, sums)


@routine
def convolve_row(
    zero: Any, ring: int, top: int, row_bytes: int, pixel: int, taps: int, size: int, target: int, width: int
) -> None:
    """One unpadded output row, from a ring of `size` rows that starts at `top`.

    `pixel` is in bytes, a whole number of vectors like `zero`, and up to `RUN - 1` pixels past a source row are read.
    """
    if size == 3:
        _convolve_row(zero, ring, top, row_bytes, pixel, taps, 3, target, width)
    else:
        _convolve_row(zero, ring, top, row_bytes, pixel, taps, size, target, width)


@routine
def _frame_band(frame: int, item: int, scratch: int, size: int) -> tuple[int, int, int]:
    """Gives the band's first row among all images' rows, its height, and the bytes of a framed row."""
    x, shape = operand(frame, 0)
    height, width, pixel, band = shape[1], shape[2], shape[3] * FLOAT_BYTES, setting(frame, 0)
    image, top = divmod(item, -(-height // band))
    top *= band
    rows, row_bytes, margin = min(band, height - top), (width + size + RUN) * pixel, size // 2
    for row in range(top - margin, top + rows + margin):
        start = scratch + (row - top + margin) * row_bytes
        if 0 <= row < height:
            memset(start, 0, margin * pixel)
            memcpy(start + margin * pixel, x + (image * height + row) * width * pixel, width * pixel)
            memset(start + (margin + width) * pixel, 0, row_bytes - (margin + width) * pixel)
        else:
            memset(start, 0, row_bytes)
    return image * height + top, rows, row_bytes


@Task
def _convolve(frame: int, item: int, scratch: int) -> None:
    (taps, taps_shape), (target, shape) = operand(frame, 1), result(frame, 0)
    size, width, pixel = taps_shape[0], shape[2], shape[3] * FLOAT_BYTES
    top, rows, row_bytes = _frame_band(frame, item, scratch, size)
    for row in range(rows):
        convolve_row(
            _eight_zeros(),
            scratch + row * row_bytes,
            0,
            row_bytes,
            pixel,
            taps,
            size,
            target + (top + row) * width * pixel,
            width,
        )


@inlined
def _correlate_row(source: int, row_bytes: int, pixel: int, cotangent: int, size: int, sums: int, width: int) -> None:
    zero = _eight_zeros()
    for left in range(0, width, RUN):
        for channel in range(0, pixel, bytes_of(zero)):
            own = cotangent + left * pixel + channel
            first, second = load_like(zero, own), load_like(zero, own + pixel) if left + 1 < width else zero
            third = load_like(zero, own + 2 * pixel) if left + 2 < width else zero
            fourth = load_like(zero, own + 3 * pixel) if left + 3 < width else zero
            for row in range(size):
                start = source + row * row_bytes + left * pixel + channel
                a, b, c = load_like(zero, start), load_like(zero, start + pixel), load_like(zero, start + 2 * pixel)
                for column in range(size):
                    d, tap = (
                        load_like(zero, start + (column + 3) * pixel),
                        sums + (row * size + column) * pixel + channel,
                    )
                    partial = multiply_add(a, first, multiply_add(b, second, load_like(zero, tap)))
                    store(tap, multiply_add(c, third, multiply_add(d, fourth, partial)))
                    a, b, c = b, c, d


@Task
def _correlate(frame: int, item: int, scratch: int) -> None:
    (cotangent, shape), (sums, sums_shape) = operand(frame, 1), result(frame, 0)
    size, width, pixel = sums_shape[1], shape[2], shape[3] * FLOAT_BYTES
    top, rows, row_bytes = _frame_band(frame, item, scratch, size)
    sums += item * size * size * pixel
    memset(sums, 0, size * size * pixel)
    for row in range(rows):
        source, own = scratch + row * row_bytes, cotangent + (top + row) * width * pixel
        if size == 3:
            _correlate_row(source, row_bytes, pixel, own, 3, sums, width)
        else:
            _correlate_row(source, row_bytes, pixel, own, size, sums, width)


def _bands(x: jax.Array, size: int) -> dict:
    count, height, width, channels = x.shape
    row_bytes = (width + size + RUN) * channels * FLOAT_BYTES
    band = min(height, max(8, _BAND_BYTES // row_bytes))
    return {"items": count * -(-height // band), "scratch_bytes": (band + size) * row_bytes, "settings": [band]}


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Depthwise convolution of `[n, h, w, c]` with `[k, k, c]`, zero-padded to keep the shape."""
    operands = x.astype(jnp.float32), kernel.astype(jnp.float32)
    return _convolve(jax.ShapeDtypeStruct(x.shape, jnp.float32), *operands, **_bands(x, len(kernel))).astype(x.dtype)


def tap_gradients(x: jax.Array, cotangent: jax.Array, size: int) -> jax.Array:
    """The `[size, size, c]` gradient of a depthwise convolution's kernel, from its input and its result's gradient."""
    # Each band has sums of its own, so that the result does not depend on the threads.
    bands = _bands(x, size)
    by_band = jax.ShapeDtypeStruct((bands["items"], size, size, x.shape[-1]), jnp.float32)
    return _correlate(by_band, x.astype(jnp.float32), cotangent.astype(jnp.float32), **bands).sum(0)

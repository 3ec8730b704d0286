"""Matrix products of rows in cache with packed weights, in float32 or in 16-bit integers.

For integers, each row and each column of weights is scaled to a length of 32,767 and rounded. No element can
then overflow 16 bits and, by Cauchy-Schwarz, no sum 32 bits, so nothing needs calibrating. A processor
multiplies twice as many of them at once as floats, and they keep about 12 bits to bfloat16's 8.
"""

import math
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types

from gleason_kernels.cpu.pointers import inlined, intrinsic, routine
from gleason_kernels.cpu.vectors import (
    FLOAT_BYTES,
    LANES,
    VECTOR_BYTES,
    Vector,
    add,
    llvm_call,
    load,
    loader,
    multiply,
    multiply_add,
    operation,
    repeated,
    rounded_to_int16,
    splat,
    store,
    total,
    zeros,
    zeros_of,
)

# A tile of sums is six rows of two of the processor's widest vectors, which leaves four registers for operands.
_WIDE_LANES = 16 if llvmlite.binding.get_host_cpu_features().get("avx512bw") else 8
TILE_ROWS, PANEL_COLUMNS = 6, 2 * _WIDE_LANES
_WIDE_BYTES = _WIDE_LANES * FLOAT_BYTES
_LENGTH = 32_767

# A word is one float32, or two int16 that follow each other along the summed axis.
_WORDS, _WIDE_FLOATS = Vector("i32", _WIDE_LANES), Vector("f32", _WIDE_LANES)
_load_words, _zero_words, _zero_floats = loader(_WORDS), zeros_of(_WORDS), zeros_of(_WIDE_FLOATS)


def pack(kernel: np.ndarray, as_integers: bool) -> tuple[np.ndarray, np.ndarray]:
    """`[inputs, outputs]` as int32 words `[panels, steps, PANEL_COLUMNS]`, and each padded column's scale."""
    padded = np.pad(
        kernel.astype(np.float32), ((0, as_integers * (len(kernel) % 2)), (0, -kernel.shape[1] % PANEL_COLUMNS))
    )
    scales: np.ndarray = np.ones(padded.shape[1], np.float32)
    if as_integers:
        scales = np.maximum(np.linalg.norm(padded, axis=0), 1e-30) / np.float32(_LENGTH)
        halves = np.rint(padded / scales).astype(np.int16)
        padded = np.stack([halves[::2], halves[1::2]], axis=-1)
    words = padded.view(np.int32).reshape(len(padded), -1, PANEL_COLUMNS)
    return np.ascontiguousarray(words.swapaxes(0, 1)), scales


@intrinsic
def _spread_word(_typing: Any, address: Any) -> Any:
    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return repeated(builder, builder.load(builder.inttoptr(address, ir.IntType(32).as_pointer())), _WIDE_LANES)

    return operation(_WORDS(types.int64), emit)


@intrinsic
def _accumulate(_typing: Any, sums: Vector, a: Vector, b: Vector) -> Any:
    """The type of `sums` says what the words hold."""

    def floats(builder: ir.IRBuilder, before: ir.Value, *words: ir.Value) -> ir.Value:
        factors = (builder.bitcast(word, before.type) for word in words)
        return llvm_call(builder, f"llvm.fmuladd.{sums.suffix}", before.type, *factors, before)

    def integers(builder: ir.IRBuilder, before: ir.Value, *words: ir.Value) -> ir.Value:
        # LLVM knows this as x86's pmaddwd, and with the addition as VNNI's vpdpwssd.
        halves, wide = (Vector(element, 2 * _WIDE_LANES).machine_type for element in ("i16", "i32"))
        products = builder.mul(*(builder.sext(builder.bitcast(word, halves), wide) for word in words))
        lanes = (before.type(list(range(first, 2 * _WIDE_LANES, 2))) for first in (0, 1))
        return builder.add(before, builder.add(*(builder.shuffle_vector(products, products, some) for some in lanes)))

    return operation(sums(sums, a, b), integers if sums == _WORDS else floats)


@intrinsic
def _as_floats(_typing: Any, sums: Vector) -> Any:
    floats = _WIDE_FLOATS.machine_type
    return operation(_WIDE_FLOATS(sums), lambda builder, x: builder.sitofp(x, floats) if sums == _WORDS else x)


@inlined
def _step(sums: Any, address: int, left: Any, right: Any) -> Any:
    word = _spread_word(address)
    return _accumulate(sums[0], word, left), _accumulate(sums[1], word, right)


@routine
def _tile(zero: Any, rows: int, row_bytes: int, panel: int, steps: int, sums: int, sums_bytes: int) -> None:
    a = b = c = d = e = f = zero, zero
    for step in range(steps):
        word, weights = rows + 4 * step, panel + 2 * _WIDE_BYTES * step
        left, right = _load_words(weights), _load_words(weights + _WIDE_BYTES)
        a = _step(a, word, left, right)
        b = _step(b, word + row_bytes, left, right)
        c = _step(c, word + 2 * row_bytes, left, right)
        d = _step(d, word + 3 * row_bytes, left, right)
        e = _step(e, word + 4 * row_bytes, left, right)
        f = _step(f, word + 5 * row_bytes, left, right)
    for row, pair in enumerate((a, b, c, d, e, f)):
        store(sums + row * sums_bytes, _as_floats(pair[0]))
        store(sums + row * sums_bytes + _WIDE_BYTES, _as_floats(pair[1]))


@routine
def multiply_rows(rows: int, row_bytes: int, count: int, packed: int, shape: Any, as_integers: bool, sums: int) -> None:
    """Writes `count` rows of all panels' columns to `sums`. Both arrays are used up to a whole number of tiles."""
    panels, steps = shape[0], shape[1]
    sums_bytes = panels * 2 * _WIDE_BYTES
    for panel in range(panels):
        weights = packed + panel * steps * 2 * _WIDE_BYTES
        for row in range(0, count, TILE_ROWS):
            source, target = rows + row * row_bytes, sums + row * sums_bytes + panel * 2 * _WIDE_BYTES
            if as_integers:
                _tile(_zero_words(), source, row_bytes, weights, steps, target, sums_bytes)
            else:
                _tile(_zero_floats(), source, row_bytes, weights, steps, target, sums_bytes)


@inlined
def quantize_row(ring: int, first: int, parts: int, apart: int, part_bytes: int, target: int) -> np.float32:
    """Writes a row of floats as int16, and gives the scale that restores them.

    The row lies in a ring of `parts`, each of whole vectors, and starts with the part `first`.
    """
    # Two sums, since each addition waits for the one before it.
    even = odd = zeros()
    for source in range(ring, ring + parts * apart, apart):
        for offset in range(0, part_bytes, VECTOR_BYTES):
            values = load(source + offset)
            even, odd = odd, multiply_add(values, values, even)
    # A little short of the full length, for the rounding in this sum.
    scale = np.float32(math.sqrt(total(add(even, odd)) + np.float32(1e-30)) * np.float32(1 / (_LENGTH - LANES)))
    gain = splat(np.float32(1) / scale)
    for part in range(first, first + parts):
        source = ring + (part - (parts if part >= parts else 0)) * apart
        for offset in range(0, part_bytes, VECTOR_BYTES):
            store(target + offset // 2, rounded_to_int16(multiply(load(source + offset), gain)))
        target += part_bytes // 2
    return scale

"""Matrix products of rows in cache with packed weights, in float32 or in 16-bit or 8-bit integers.

Each row and each column of weights has a scale of its own, found from its values, so nothing needs calibrating.
For 16 bits it is scaled to a length of 32,767: no element can then overflow 16 bits and, by Cauchy-Schwarz, no sum
32 bits. They keep about 12 bits to bfloat16's 8. For 8 bits its largest element is scaled to 127.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from gleason_kernels.cpu.pointers import float32s, inlined, intrinsic, routine
from gleason_kernels.cpu.vectors import (
    CACHE_LINE,
    FLOATS,
    LANES,
    TARGET_FEATURES,
    VECTOR_BYTES,
    Vector,
    add,
    at_least,
    greatest,
    larger_magnitude,
    llvm_call,
    load,
    load_like,
    multiply,
    multiply_add,
    operation,
    prefetch,
    repeated,
    rounded_to_int16,
    rounded_to_uint8,
    splat,
    store,
    total,
    zeros,
    zeros_of,
)

# A tile of sums is six rows of two vectors, which leaves four of AVX2's registers for operands.
TILE_ROWS, PANEL_COLUMNS = 6, 2 * LANES
_STEP_BYTES = 2 * VECTOR_BYTES
_LENGTH_IN_16_BITS, _PEAK_IN_8_BITS = 32_767, 127
# x86 multiplies unsigned bytes by signed ones, so rows are raised by this, and sums start that much lower.
_BYTE_OFFSET = 128
_TINY = np.float32(1e-30)

# A word is one float32, or two int16 or four bytes that follow each other along the summed axis.
_PAIRS, _QUADS = Vector("i32", LANES, "pairs"), Vector("i32", LANES, "quads")
_zero_pairs, _zero_quads = zeros_of(_PAIRS), zeros_of(_QUADS)


class Output(NamedTuple):
    """Where a product goes, and what is done to it on the way. All but `row_bytes` and `floor` are addresses."""

    target: int
    # Zero for none.
    addend: int
    row_bytes: int
    row_scales: int
    column_scales: int
    biases: int
    floor: float


class Upcoming(NamedTuple):
    """Memory that will be read next. It is fetched bit by bit during a product, which leaves the memory bus idle."""

    start: int
    bytes: int


def pack(matrix: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """`[inputs, outputs]` as int32 words `[panels, 1 + steps, PANEL_COLUMNS]`, and each padded column's scale.

    A panel's first words are what its sums start from.
    """
    elements: np.ndarray = np.pad(matrix.astype(np.float32), ((0, 0), (0, -matrix.shape[1] % PANEL_COLUMNS)))
    scales: np.ndarray = np.ones(elements.shape[1], np.float32)
    if bits < 32:
        order, limit = (2, _LENGTH_IN_16_BITS) if bits == 16 else (np.inf, _PEAK_IN_8_BITS)
        scales = np.maximum(np.linalg.norm(elements, order, axis=0), _TINY) / np.float32(limit)
        elements = np.rint(elements / scales).astype(f"int{bits}")
    starts = -_BYTE_OFFSET * elements.sum(0, np.int32) if bits == 8 else np.zeros(len(scales), np.int32)
    words = np.vstack([starts, np.ascontiguousarray(elements.T).view(np.int32).T])
    return np.ascontiguousarray(words.reshape(len(words), -1, PANEL_COLUMNS).swapaxes(0, 1)), scales


@intrinsic
def _spread_word(_typing: Any, like: Vector, address: Any) -> Any:
    def emit(builder: ir.IRBuilder, vector: ir.Value, address: ir.Value) -> ir.Value:
        return repeated(builder, builder.load(builder.inttoptr(address, vector.type.element.as_pointer())), LANES)

    return operation(like(like, types.int64), emit)


@intrinsic
def _accumulate(_typing: Any, sums: Vector, row: Vector, weights: Vector) -> Any:
    """Adds the products within each pair of words."""

    def emit(builder: ir.IRBuilder, before: ir.Value, row: ir.Value, weights: ir.Value) -> ir.Value:
        if sums == FLOATS:
            return llvm_call(builder, f"llvm.fmuladd.{sums.suffix}", before.type, row, weights, before)
        if sums == _QUADS and {"+avx512vnni", "+avxvnni"} & TARGET_FEATURES:
            return llvm_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", before.type, before, row, weights)
        # For pairs, LLVM knows this as x86's pmaddwd, and with the addition as VNNI's vpdpwssd.
        count, widen = (2, builder.sext) if sums == _PAIRS else (4, builder.zext)
        narrow, wide = (Vector(f"i{bits}", count * LANES).machine_type for bits in (32 // count, 32))
        products = builder.mul(
            widen(builder.bitcast(row, narrow), wide), builder.sext(builder.bitcast(weights, narrow), wide)
        )
        lanes = (before.type(list(range(first, count * LANES, count))) for first in range(count))
        parts = (builder.shuffle_vector(products, products, some) for some in lanes)
        return builder.add(before, functools.reduce(builder.add, parts))

    return operation(sums(sums, row, weights), emit)


@intrinsic
def _as_floats(_typing: Any, sums: Vector) -> Any:
    return operation(FLOATS(sums), lambda builder, x: x if sums == FLOATS else builder.sitofp(x, FLOATS.machine_type))


@inlined
def _step(sums: Any, address: int, left: Any, right: Any) -> Any:
    word = _spread_word(left, address)
    return _accumulate(sums[0], word, left), _accumulate(sums[1], word, right)


@inlined
def _write_vector(sums: Any, out: Output, row: int, column: int) -> None:
    gain = multiply(splat(float32s(out.row_scales)[row]), load(out.column_scales + column))
    values = at_least(multiply_add(_as_floats(sums), gain, load(out.biases + column)), splat(out.floor))
    place = row * out.row_bytes + column
    store(out.target + place, add(values, load(out.addend + place)) if out.addend else values)


@inlined
def _write(sums: Any, out: Output, row: int, count: int, column: int) -> None:
    if row < count:
        _write_vector(sums[0], out, row, column)
        if column + VECTOR_BYTES < out.row_bytes:
            _write_vector(sums[1], out, row, column + VECTOR_BYTES)


@inlined
def _prefetch_tile(out: Output, row: int, column: int) -> None:
    for own_row in range(row, row + TILE_ROWS):
        for line in range(0, _STEP_BYTES, CACHE_LINE):
            prefetch(out.target + own_row * out.row_bytes + column + line)
            if out.addend:
                prefetch(out.addend + own_row * out.row_bytes + column + line)


@routine
def _multiply(
    like: Any, rows: int, row_bytes: int, count: int, packed: int, shape: Any, out: Output, upcoming: Upcoming
) -> None:
    ahead, lines_a_tile = upcoming.start, -(-upcoming.bytes // (CACHE_LINE * shape[0] * -(-count // TILE_ROWS)))
    for panel in range(shape[0]):
        starts, column = packed + panel * shape[1] * _STEP_BYTES, panel * _STEP_BYTES
        for row in range(0, count, TILE_ROWS):
            _prefetch_tile(out, row, column)
            for _ in range(lines_a_tile):
                prefetch(ahead)
                ahead += CACHE_LINE
            a = b = c = d = e = f = load_like(like, starts), load_like(like, starts + VECTOR_BYTES)
            for step in range(shape[1] - 1):
                word, weights = rows + row * row_bytes + 4 * step, starts + (step + 1) * _STEP_BYTES
                left, right = load_like(like, weights), load_like(like, weights + VECTOR_BYTES)
                a = _step(a, word, left, right)
                b = _step(b, word + row_bytes, left, right)
                c = _step(c, word + 2 * row_bytes, left, right)
                d = _step(d, word + 3 * row_bytes, left, right)
                e = _step(e, word + 4 * row_bytes, left, right)
                f = _step(f, word + 5 * row_bytes, left, right)
            _write(a, out, row, count, column)
            _write(b, out, row + 1, count, column)
            _write(c, out, row + 2, count, column)
            _write(d, out, row + 3, count, column)
            _write(e, out, row + 4, count, column)
            _write(f, out, row + 5, count, column)


@inlined
def multiply_rows(
    bits: int, rows: int, row_bytes: int, count: int, packed: int, shape: Any, out: Output, upcoming: Upcoming
) -> None:
    """`rows` is read up to a whole number of tiles."""
    if bits == 8:
        _multiply(_zero_quads(), rows, row_bytes, count, packed, shape, out, upcoming)
    elif bits == 16:
        _multiply(_zero_pairs(), rows, row_bytes, count, packed, shape, out, upcoming)
    else:
        _multiply(zeros(), rows, row_bytes, count, packed, shape, out, upcoming)


@inlined
def _row_scale(bits: int, ring: int, parts: int, apart: int, part_bytes: int) -> np.float32:
    # Two running values, since each step waits for the one before it.
    even = odd = zeros()
    for source in range(ring, ring + parts * apart, apart):
        for offset in range(0, part_bytes, VECTOR_BYTES):
            values = load(source + offset)
            even, odd = odd, larger_magnitude(values, even) if bits == 8 else multiply_add(values, values, even)
    if bits == 8:
        return (greatest(larger_magnitude(even, odd)) + _TINY) * np.float32(1 / _PEAK_IN_8_BITS)
    # A little short of the full length, for the rounding in this sum.
    return np.float32(math.sqrt(total(add(even, odd)) + _TINY) * np.float32(1 / (_LENGTH_IN_16_BITS - LANES)))


@inlined
def quantize_row(bits: int, ring: int, first: int, parts: int, apart: int, part_bytes: int, target: int) -> np.float32:
    """Writes a row of floats as integers, and gives the scale that restores them.

    The row lies in a ring of `parts`, each of whole vectors, and starts with the part `first`.
    """
    scale = _row_scale(bits, ring, parts, apart, part_bytes)
    gain = splat(np.float32(1) / scale)
    for part in range(first, first + parts):
        source = ring + (part - (parts if part >= parts else 0)) * apart
        for offset in range(0, part_bytes, VECTOR_BYTES):
            if bits == 8:
                store(target, rounded_to_uint8(multiply_add(load(source + offset), gain, splat(_BYTE_OFFSET))))
            else:
                store(target, rounded_to_int16(multiply(load(source + offset), gain)))
            target += LANES * bits // 8
    return scale

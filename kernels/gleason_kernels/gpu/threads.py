"""Loads, stores and arithmetic of one GPU thread, for use inside `plgpu.inline_mgpu`.

Pallas works on whole arrays, and cannot say that a thread keeps a pixel in a register for all the taps that need it.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from jax.experimental.mosaic import gpu as mgpu
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import arith
from jaxlib.mlir.dialects import llvm, vector


class Index:
    """A 32-bit integer that differs between threads. Division takes it to be non-negative."""

    def __init__(self, value: "ir.Value | Index | int") -> None:
        known = value.value if isinstance(value, Index) else value
        self.value: ir.Value = mgpu.c(known, ir.IntegerType.get_signless(32)) if isinstance(known, int) else known

    def __add__(self, other: "Index | int") -> "Index":
        return Index(arith.addi(self.value, Index(other).value))

    def __mul__(self, other: int) -> "Index":
        return Index(arith.muli(self.value, Index(other).value))

    def __floordiv__(self, other: int) -> "Index":
        return Index(arith.divui(self.value, Index(other).value))

    def __mod__(self, other: int) -> "Index":
        return Index(arith.remui(self.value, Index(other).value))

    def __xor__(self, other: "Index | int") -> "Index":
        return Index(arith.xori(self.value, Index(other).value))

    def at_most(self, limit: int) -> "Index":
        return Index(arith.minui(self.value, Index(limit).value))

    def or_zero(self) -> "Index":
        return Index(arith.maxsi(self.value, Index(0).value))

    def zeros_if_negative(self, values: ir.Value) -> ir.Value:
        return arith.select(arith.cmpi(arith.CmpIPredicate.slt, self.value, Index(0).value), zeros_like(values), values)


def indices_in(values: ir.Value) -> list[Index]:
    return [Index(vector.extract(values, [], [place])) for place in range(ir.VectorType(values.type).shape[0])]


def only_if_zero(index: Index) -> AbstractContextManager:
    return mgpu.when(arith.cmpi(arith.CmpIPredicate.eq, index.value, Index(0).value))


def warp_and_lane() -> tuple[Index, Index]:
    """This thread's warp among the four of its warpgroup, and its lane among the 32 of that warp."""
    thread = Index(mgpu.thread_idx())
    return thread // 32 % 4, thread % 32


class Memory:
    """A reference's memory as a flat array of vectors of `width` elements, indexed from `start`."""

    def __init__(self, ref: ir.Value, width: int, start: Index) -> None:
        self._type = ir.VectorType.get((width,), ir.MemRefType(ref.type).element_type)
        self._start = mgpu.utils.getelementptr(mgpu.utils.memref_ptr(ref), [start.value], self._type)

    def __getitem__(self, offset: int) -> ir.Value:
        return llvm.load(self._type, mgpu.utils.getelementptr(self._start, [offset], self._type))

    def __setitem__(self, offset: int, value: ir.Value) -> None:
        llvm.store(value, mgpu.utils.getelementptr(self._start, [offset], self._type))


def zeros_like(values: ir.Value) -> ir.Value:
    return mgpu.c(0, values.type)


def maximum(*values: ir.Value) -> ir.Value:
    return functools.reduce(arith.maximumf, values)


def multiply_add(x: ir.Value, y: ir.Value, total: ir.Value | None) -> ir.Value:
    return arith.mulf(x, y) if total is None else llvm.intr_fma(x, y, total)


def converted(values: ir.Value, like: ir.Value) -> ir.Value:
    """A vector of floats in the element type of the reference `like`."""
    source = ir.VectorType(values.type)
    target = ir.VectorType.get(source.shape, ir.MemRefType(like.type).element_type)
    if source == target:
        return values
    return (arith.extf if mgpu.bitwidth(target) > mgpu.bitwidth(source) else arith.truncf)(target, values)


def pairs_of(values: ir.Value) -> list[ir.Value]:
    count = ir.VectorType(values.type).shape[0]
    return [mgpu.utils.vector_slice(values, slice(start, start + 2)) for start in range(0, count, 2)]


def joined(pairs: Sequence[ir.Value]) -> ir.Value:
    return mgpu.utils.vector_concat(list(pairs))


def as_operand(pairs: np.ndarray) -> mgpu.FragmentedArray:
    """The left operand of a matrix product, from each thread's pairs `[rows / 64, columns / 8, 2]`.

    Pair `[a, b, c]` lies in row 64 a + 16 warp + 8 c + lane // 4, from column 8 b + 2 (lane % 4) on.
    """
    shape = mgpu.WGMMA_LAYOUT.registers_shape((64 * pairs.shape[0], 8 * pairs.shape[1]))
    return mgpu.FragmentedArray(_registers=pairs.reshape(shape), _layout=mgpu.WGMMA_LAYOUT, _is_signed=None)

"""Short vectors of numbers as Numba values, because its own loops over a few channels do not vectorize."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from gleason_kernels.cpu.pointers import intrinsic

LANES = 8
FLOAT_BYTES = 4
VECTOR_BYTES = LANES * FLOAT_BYTES


class Vector(types.Type):
    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")

    @property
    def machine_type(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.element == "f32" else ir.IntType(int(self.element[1:])), self.lanes)

    @property
    def suffix(self) -> str:
        return f"v{self.lanes}{self.element}"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.machine_type)


FLOATS = Vector("f32", LANES)


def operation(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """An intrinsic's answer, for an `emit` that takes the builder and the arguments."""
    return signature, lambda _context, builder, _signature, arguments: emit(builder, *arguments)


def llvm_call(builder: ir.IRBuilder, name: str, returned: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returned, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def loader(kind: Vector) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return builder.load(builder.inttoptr(address, kind.machine_type.as_pointer()), align=1)

    return intrinsic(lambda _typing, address: operation(kind(types.int64), emit))


def zeros_of(kind: Vector) -> Callable[..., Any]:
    return intrinsic(lambda _typing: operation(kind(), lambda _builder: kind.machine_type(None)))


load, zeros = loader(FLOATS), zeros_of(FLOATS)


@intrinsic
def store(_typing: Any, address: Any, vector: Vector) -> Any:
    def emit(builder: ir.IRBuilder, address: ir.Value, values: ir.Value) -> None:
        builder.store(values, builder.inttoptr(address, values.type.as_pointer()), align=1)

    return operation(types.void(types.int64, vector), emit)


@intrinsic
def multiply_add(_typing: Any, a: Vector, b: Vector, c: Vector) -> Any:
    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        return llvm_call(builder, f"llvm.fmuladd.{a.suffix}", a.machine_type, *values)

    return operation(a(a, a, a), emit)


@intrinsic
def multiply(_typing: Any, a: Vector, b: Vector) -> Any:
    return operation(a(a, a), ir.IRBuilder.fmul)


@intrinsic
def add(_typing: Any, a: Vector, b: Vector) -> Any:
    return operation(a(a, a), ir.IRBuilder.fadd)


@intrinsic
def at_least(_typing: Any, a: Vector, floor: Vector) -> Any:
    """The larger of each pair. A NaN in `a` stays."""
    return operation(a(a, a), lambda builder, x, y: builder.select(builder.fcmp_ordered(">", y, x), y, x))


def repeated(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    return operation(FLOATS(types.float32), lambda builder, number: repeated(builder, number, LANES))


@intrinsic
def total(_typing: Any, vector: Vector) -> Any:
    def emit(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
        for step in (4, 2, 1):
            swapped = ir.VectorType(ir.IntType(32), LANES)([lane ^ step for lane in range(LANES)])
            values = builder.fadd(values, builder.shuffle_vector(values, values, swapped))
        return builder.extract_element(values, ir.IntType(32)(0))

    return operation(types.float32(FLOATS), emit)


@intrinsic
def rounded_to_int16(_typing: Any, vector: Vector) -> Any:
    halves = Vector("i16", LANES)

    def emit(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
        # Adding 1.5 × 2^23 leaves the nearest integer in a float's low bits.
        shifted = builder.fadd(values, FLOATS.machine_type([1.5 * 2**23] * LANES))
        return builder.trunc(builder.bitcast(shifted, Vector("i32", LANES).machine_type), halves.machine_type)

    return operation(halves(FLOATS), emit)

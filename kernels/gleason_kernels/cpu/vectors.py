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

"""What Numba lacks for talking to C: addresses, atomic counters and calls through pointers."""

import mmap
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic as _intrinsic

from gleason_kernels.trying import sources_hash

# Numba's decorators turn typing functions into callables of another signature.
intrinsic: Callable[..., Any] = _intrinsic
# Routines take addresses, not arrays, and only compiled code calls them.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
routine: Callable[..., Any] = numba.njit(**_OPTIONS)
inlined: Callable[..., Any] = numba.njit(**_OPTIONS, forceinline=True)

_WORD = ir.IntType(64)


def c_function(signature: str, function: Any) -> Any:
    """Compiles a function for C to call, or loads it from Numba's cache."""
    # Numba notices changes only in the function's own file, and names its cache after this.
    function.__qualname__ += f"_{sources_hash(Path(__file__).parent)}"
    cached = numba.cfunc(signature, cache=True, error_model="numpy")
    try:
        try:
            return cached(function)
        except (EOFError, pickle.UnpicklingError):  # The cached code was cut off.
            FunctionCache(function).flush()
            return cached(function)
    except (RuntimeError, OSError):  # No folder can be written to, or the disk is full.
        return numba.cfunc(signature, error_model="numpy")(function)


def _from_c(name: str, arguments: int) -> Any:
    return types.ExternalFunction(name, types.int64(*[types.int64] * arguments))


malloc, calloc, free = _from_c("malloc", 1), _from_c("calloc", 2), _from_c("free", 1)
memcpy, memset = _from_c("memcpy", 3), _from_c("memset", 3)
# These two only save time, and are skipped where they are lacking. Linux alone has the advice to use huge pages.
HUGE_PAGE_ADVICE = getattr(mmap, "MADV_HUGEPAGE", 0)
madvise = _from_c("madvise", 3) if HUGE_PAGE_ADVICE else inlined(lambda _start, _length, _advice: 0)
sched_yield = _from_c("sched_yield", 0) if hasattr(os, "sched_yield") else inlined(lambda: 0)


def _pointer_to(kind: types.Type) -> Callable[..., Any]:
    def typed(_typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), emit

    return intrinsic(typed)


int64s, int32s = _pointer_to(types.int64), _pointer_to(types.int32)
float32s, uint8s = _pointer_to(types.float32), _pointer_to(types.uint8)


@intrinsic(prefer_literal=True)
def symbol(_typing: Any, name: Any) -> Any:
    """The address of a named function or table. It is looked up on loading, so the code can be cached."""

    def emit(_context: Any, builder: ir.IRBuilder, _signature: Any, _arguments: Any) -> Any:
        known = builder.module.globals.get(name.literal_value)
        return builder.ptrtoint(known or ir.GlobalVariable(builder.module, _WORD, name.literal_value), _WORD)

    return (types.int64(name), emit) if isinstance(name, types.StringLiteral) else None


@intrinsic
def call(_typing: Any, function: Any, arguments: Any) -> Any:
    """Calls a C function that takes a tuple's integers or pointers, and returns one or nothing."""

    def emit(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], ir.FunctionType(_WORD, [_WORD] * len(arguments)).as_pointer())
        return builder.call(pointer, [builder.extract_value(values[1], index) for index in range(len(arguments))])

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic
def fetch_and_add(_typing: Any, address: Any, amount: Any) -> Any:
    """Atomically adds to the 64-bit word at an address, and gives its value before."""

    def emit(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(values[0], _WORD.as_pointer()), values[1], "seq_cst")

    return types.int64(types.int64, types.int64), emit

"""Runs compiled tasks as XLA custom calls, spread over XLA's own threads.

A task is called once for each item of its work, with the call's frame and scratch memory of its thread.
The offsets are those of XLA's stable C interface, `xla/ffi/api/c_api.h`, in 64-bit words.
"""

import ctypes
import functools
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import llvmlite.binding
import numpy as np

from gleason_kernels.cpu.pointers import (
    HUGE_PAGE_ADVICE,
    c_function,
    call,
    calloc,
    fetch_and_add,
    free,
    inlined,
    int32s,
    int64s,
    madvise,
    malloc,
    routine,
    sched_yield,
    symbol,
)
from gleason_kernels.cpu.vectors import CACHE_LINE

_TARGET = "gleason_kernels"
_API_VERSION = (0, 3)
_METADATA_EXTENSION = 1
# Within XLA_FFI_CallFrame, XLA_FFI_Buffer and XLA_FFI_Api.
_EXTENSION, _API, _CONTEXT, _OPERANDS, _RESULTS, _ATTRIBUTES = 1, 2, 3, 9, 14, 20
_DATA, _DIMENSIONS = 3, 5
_MAJOR_VERSION, _CREATE_ERROR, _DESTROY_ERROR, _SCHEDULE, _COUNT_THREADS = 4, 6, 8, 17, 18
# Each struct starts with its size in bytes. Three lie within the frame, and each ends with the field that we read.
_OPERANDS_WORDS, _RESULTS_WORDS, _ATTRIBUTES_WORDS = 5, 5, 6
_RESOURCE_EXHAUSTED, _FAILED_PRECONDITION = 8, 9
# Our one attribute is an array that starts with these, and goes on with the task's own settings.
_TASK, _ITEMS, _SCRATCH_BYTES, _RESULT_BYTES, _SETTINGS = range(5)
# A job outlives the call, because a helper thread may start only when all is done.
_FRAME, _TOTAL, _CLAIMED, _DONE, _HOLDERS, _THREADS, _FAILED, _REQUEST = range(8)
_JOB_WORDS = _REQUEST + 5
_HUGE_PAGE = 2**21

_compiling = threading.Lock()
# Programs name a task by its place here. Its address would differ from run to run, and defeat XLA's cache.
_tasks = np.zeros(4096, np.int64)
llvmlite.binding.add_symbol("gleason_kernels_tasks", _tasks.ctypes.data)

_MESSAGES = {
    _RESOURCE_EXHAUSTED: ctypes.create_string_buffer(b"Out of memory in a CPU kernel."),
    _FAILED_PRECONDITION: ctypes.create_string_buffer(b"XLA's C interface is not laid out as the CPU kernels expect."),
}
# An XLA_FFI_Error_Create_Args at each code's place, made ahead because a failed call may have no memory for it.
_errors = np.zeros((max(_MESSAGES) + 1, 4), np.int64)
_errors[list(_MESSAGES)] = [(28, 0, ctypes.addressof(message), code) for code, message in _MESSAGES.items()]
llvmlite.binding.add_symbol("gleason_kernels_errors", _errors.ctypes.data)


@inlined
def _array(buffer: int) -> tuple[int, Any]:
    return int64s(buffer)[_DATA], int64s(int64s(buffer)[_DIMENSIONS])


@inlined
def operand(frame: int, index: int) -> tuple[int, Any]:
    """The address and the shape of one of the call's inputs."""
    return _array(int64s(int64s(frame)[_OPERANDS])[index])


@inlined
def result(frame: int, index: int) -> tuple[int, Any]:
    """The address and the shape of one of the call's outputs."""
    return _array(int64s(int64s(frame)[_RESULTS])[index])


@inlined
def _attribute(frame: int) -> Any:
    return int64s(int64s(int64s(int64s(frame)[_ATTRIBUTES])[0])[2])


@inlined
def setting(frame: int, index: int) -> int:
    """One of the integers that the task was called with as `settings`."""
    return _attribute(frame)[_SETTINGS + index]


@routine
def _work(address: int) -> None:
    job, scratch = int64s(address), 0
    item = fetch_and_add(address + 8 * _CLAIMED, 1)
    while item < job[_TOTAL]:
        attribute = _attribute(job[_FRAME])
        if not scratch:
            scratch = malloc(attribute[_SCRATCH_BYTES] + CACHE_LINE)
        if scratch:
            task = int64s(symbol("gleason_kernels_tasks"))[attribute[_TASK]]
            call(task, (job[_FRAME], item, scratch + -scratch % CACHE_LINE))
        else:
            fetch_and_add(address + 8 * _FAILED, 1)
        fetch_and_add(address + 8 * _DONE, 1)
        item = fetch_and_add(address + 8 * _CLAIMED, 1)
    free(scratch)


@routine
def _release(job: int) -> None:
    if fetch_and_add(job + 8 * _HOLDERS, -1) == 1:
        free(job)


@functools.partial(c_function, "void(int64)")
def _help(job: int) -> None:
    _work(job)
    _release(job)


llvmlite.binding.add_symbol("gleason_kernels_help", _help.address)


@routine
def _ask(frame: int, function: int, job: int, first: int, second: int) -> bool:
    """Calls a function of XLA's thread pool. That fails where a program runs without one."""
    api, address = int64s(int64s(frame)[_API]), job + 8 * _REQUEST
    request = int64s(address)
    request[0], request[1], request[2] = 40 if function == _SCHEDULE else 32, 0, int64s(frame)[_CONTEXT]
    request[3], request[4] = first, second
    error = call(api[function], (address,))
    if error:
        request[0], request[2] = 24, error
        call(api[_DESTROY_ERROR], (address,))
    return error == 0


@routine
def _ask_for_huge_pages(start: int, length: int) -> None:
    """XLA maps a program's memory anew for each run, and faults on small pages would take a sixth of the time."""
    if length >= 2 * _HUGE_PAGE:
        skipped = -start % _HUGE_PAGE
        madvise(start + skipped, (length - skipped) // _HUGE_PAGE * _HUGE_PAGE, HUGE_PAGE_ADVICE)


@routine
def _has_known_layout(frame: int) -> bool:
    """A later XLA may add fields at a struct's end, but nowhere else."""
    words = int64s(frame)
    api = int64s(words[_API])
    return (
        words[0] > 8 * _ATTRIBUTES
        and words[_OPERANDS + 1 - _OPERANDS_WORDS] == 8 * _OPERANDS_WORDS
        and words[_RESULTS + 1 - _RESULTS_WORDS] == 8 * _RESULTS_WORDS
        and words[_ATTRIBUTES + 1 - _ATTRIBUTES_WORDS] >= 8 * _ATTRIBUTES_WORDS
        and api[0] > 8 * _COUNT_THREADS
        and int32s(words[_API] + 8 * _MAJOR_VERSION)[0] == _API_VERSION[0]
        and int64s(int64s(words[_RESULTS])[0])[0] > 8 * _DIMENSIONS
    )


@routine
def _error(frame: int, code: int) -> int:
    """A handler's answer that makes JAX raise the code's message."""
    return call(int64s(int64s(frame)[_API])[_CREATE_ERROR], (symbol("gleason_kernels_errors") + 32 * code,))


@functools.partial(c_function, "int64(int64)")
def _handle(frame: int) -> int:
    extension = int64s(frame)[_EXTENSION]
    if extension and int32s(extension)[2] == _METADATA_EXTENSION:
        version = int32s(int64s(extension)[3] + 24)
        version[0], version[1] = _API_VERSION
        return 0
    if not _has_known_layout(frame):
        return _error(frame, _FAILED_PRECONDITION)
    _ask_for_huge_pages(result(frame, 0)[0], _attribute(frame)[_RESULT_BYTES])
    address = calloc(_JOB_WORDS, 8)
    if not address:
        return _error(frame, _RESOURCE_EXHAUSTED)
    job = int64s(address)
    job[_FRAME], job[_TOTAL], job[_HOLDERS] = frame, _attribute(frame)[_ITEMS], 1
    _ask(frame, _COUNT_THREADS, address, address + 8 * _THREADS, 0)
    for _ in range(min(job[_THREADS], job[_TOTAL]) - 1):
        fetch_and_add(address + 8 * _HOLDERS, 1)
        if not _ask(frame, _SCHEDULE, address, symbol("gleason_kernels_help"), address):
            _release(address)
    _work(address)
    while fetch_and_add(address + 8 * _DONE, 0) < job[_TOTAL]:
        sched_yield()
    has_failed = job[_FAILED] > 0
    _release(address)
    return _error(frame, _RESOURCE_EXHAUSTED) if has_failed else 0


jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(ctypes.c_void_p(_handle.address)), platform="cpu")


class Task:
    """Decorates a function of `(frame, item, scratch)`. It is compiled, or loaded, on first use."""

    def __init__(self, function: Callable[[int, int, int], None]) -> None:
        self._function = function
        self._compiled: Any = None
        self._place = zlib.crc32(f"{function.__module__}.{function.__name__}".encode()) % len(_tasks)

    def _number(self) -> int:
        with _compiling:
            if self._compiled is None:
                assert not _tasks[self._place], "Two tasks' names have one hash; rename one."
                self._compiled = c_function("void(int64, int64, int64)", self._function)
                _tasks[self._place] = self._compiled.address
        return self._place

    def __call__(
        self, results: Any, *operands: jax.Array, items: int, scratch_bytes: int = 0, settings: Sequence[int] = ()
    ) -> Any:
        """`results` is a shape with its type, or a sequence of them."""
        first = jax.tree.leaves(results)[0]
        result_bytes = first.size * first.dtype.itemsize
        attribute = np.array([self._number(), items, scratch_bytes, result_bytes, *settings], np.int64)
        return jax.ffi.ffi_call(_TARGET, results)(*operands, settings=attribute)

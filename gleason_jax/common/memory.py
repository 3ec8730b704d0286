"""The process's allocator and garbage collector."""

import atexit
import ctypes
import functools
import gc
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks. It holds for the whole process, so only commands call it, before any thread.

    XLA asks for a training step's working memory anew in every step. Fetching those pages from the system
    takes a quarter of the step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


@functools.cache
def collect_garbage_less() -> None:
    """Spares a command most searches for garbage while it imports libraries, and the last ones as it exits.

    They take a quarter of the time that grading one small slide does. It holds for the whole process.
    """
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)

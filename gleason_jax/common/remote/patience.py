"""How long a server may keep a run waiting."""

from collections.abc import Iterator
from contextlib import contextmanager

# Seconds without a byte, over all tries of a request. The last one counts.
_timeouts = [120.0]


def timeout() -> float:
    return _timeouts[-1]


@contextmanager
def giving_up_after(seconds: float) -> Iterator[None]:
    """It holds for the whole process, since a run makes its requests on many threads."""
    _timeouts.append(seconds)
    try:
        yield
    finally:
        _timeouts.remove(seconds)

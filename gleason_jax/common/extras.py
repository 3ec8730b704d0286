"""Libraries that a plain install leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager

from gleason_jax.common.errors import UsageError


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Put it around an import. If that finds no module, the user is told which extra `purpose` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "a library").partition(".")[0]
        raise UsageError(
            f"{purpose} needs {missing}, which is not installed. "
            f"In the clone, install the '{extra}' extra: pip install -c requirements.lock '.[{extra}]'"
        ) from error

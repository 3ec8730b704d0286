"""Noticing that a slide's files change while it is read, which would mix two slides in one result."""

from collections.abc import Iterator
from contextlib import contextmanager

from gleason_jax.common.errors import SlideError
from gleason_jax.common.locations import Location
from gleason_jax.slides.identity import file_state

# A slide's `file_state` at some moment.
Stamp = str


@contextmanager
def unchanged(slide: Location, since: Stamp | None = None) -> Iterator[Stamp]:
    """Raises a `SlideError` if the block ends with the slide not as it was at `since`, or else at the block's start."""
    stamp = file_state(slide) if since is None else since
    try:
        yield stamp
    finally:
        # This also replaces any error of the block: a half-copied file only looks damaged.
        if file_state(slide) != stamp:
            raise SlideError("The file changed while it was being read. Give the same command again.")

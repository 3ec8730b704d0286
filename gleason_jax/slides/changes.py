"""Noticing that a slide's files change while it is read, which would mix two slides in one result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gleason_jax.common.errors import SlideError
from gleason_jax.slides.folders import parts_of

# For each file of a slide: its size, and when it was last written and last changed in any way.
Stamp = tuple[tuple[int, int, int], ...]


def stamp_of(slide: Path) -> Stamp:
    """What tells one version of a slide from the next. A copy can keep the size and date, but not all three."""
    found = (part.stat() for part in parts_of(slide) if os.path.exists(part))
    return tuple((part.st_size, part.st_mtime_ns, part.st_ctime_ns) for part in found)


@contextmanager
def unchanged(slide: Path, since: Stamp | None = None) -> Iterator[Stamp]:
    """Raises a `SlideError` if the block ends with the slide not as it was at `since`, or else at the block's start."""
    stamp = stamp_of(slide) if since is None else since
    try:
        yield stamp
    finally:
        # This also replaces any error of the block: a half-copied file only looks damaged.
        if stamp_of(slide) != stamp:
            raise SlideError("The file changed while it was being read. Give the same command again.")

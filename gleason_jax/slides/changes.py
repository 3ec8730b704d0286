"""Noticing that a slide's files change while it is read, which would mix two slides in one result."""

from collections.abc import Iterator
from contextlib import contextmanager

from gleason_jax.common.errors import SlideError
from gleason_jax.common.locations import Location, Url
from gleason_jax.common.remote import file as remote
from gleason_jax.common.remote.versions import ChangedError, RemoteError
from gleason_jax.slides.identity import file_state, version_state

# A slide's `file_state` at some moment.
Stamp = str

_CHANGED = "The file changed while it was being read. Give the same command again."


@contextmanager
def unchanged(slide: Location, since: Stamp | None = None) -> Iterator[Stamp]:
    """Raises a `SlideError` if the block ends with the slide not as it was at `since`, or else at the block's start.

    A server's failure becomes a `SlideError` too.
    """
    if isinstance(slide, Url):
        with _naming_the_server(slide), _unchanged_on_server(slide, since) as stamp:
            yield stamp
        return
    stamp = file_state(slide) if since is None else since
    try:
        yield stamp
    finally:
        # This also replaces any error of the block: a half-copied file only looks damaged.
        if file_state(slide) != stamp:
            raise SlideError(_CHANGED)


@contextmanager
def _unchanged_on_server(slide: Url, since: Stamp | None) -> Iterator[Stamp]:
    """Each answer is held to its version as it arrives, so a server that names versions is seldom asked again."""
    before = remote.version(slide)
    if since not in (None, stamp := version_state(before)):
        raise ChangedError
    try:
        yield stamp
    except SlideError:
        if not before.tag and remote.version(slide, anew=True) != before:
            raise ChangedError from None
        raise
    if remote.version(slide, anew=not before.tag) != before:
        raise ChangedError


@contextmanager
def _naming_the_server(slide: Url) -> Iterator[None]:
    try:
        yield
    except (SlideError, RemoteError) as error:
        # What was fetched may be garbled.
        remote.forget(slide)
        if isinstance(error, SlideError):
            raise
        raise SlideError(
            _CHANGED if isinstance(error, ChangedError) else f"The file cannot be read: {error}."
        ) from None

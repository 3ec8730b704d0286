"""Fetching what every slide on a server is asked for, before a reader process has to wait for it."""

import contextlib
from collections.abc import Iterable, Sequence

from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import Url
from gleason_jax.common.remote.service import serves_ranges
from gleason_jax.common.remote.versions import RemoteError
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.slides.requests import SlideRequest

_SLIDES_A_CORE, _MOST_SLIDES = 2, 16


def fetched_ahead(requests: Sequence[SlideRequest]) -> Iterable[SlideRequest]:
    """The requests, each once its fingerprint's samples are in memory. They hold most of a TIFF's headers too."""
    if not any(isinstance(request.path, Url) for request in requests):
        return requests
    return map_ahead(_fetched, requests, min(_SLIDES_A_CORE * usable_cores(), _MOST_SLIDES))


def _fetched(request: SlideRequest) -> SlideRequest:
    # A failure comes again when the slide is read, and is told then.
    with contextlib.suppress(RemoteError):
        if isinstance(url := request.path, Url) and (request.is_stated_he or not request.stain) and serves_ranges(url):
            fingerprint(url)
    return request

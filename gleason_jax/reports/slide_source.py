"""Finding the slide that a result was made from, to show its pixels."""

import os

from gleason_jax.common.errors import SlideError
from gleason_jax.common.locations import Location, Url, locate
from gleason_jax.common.remote.versions import RefusedError
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.slides.identity import find_unchanged, why_unreachable


def graded_slide(store: ResultStore, row: ListedSlide) -> Location:
    """The slide as it was graded, or a `SlideError`: any other pixels would not belong under its heatmap."""
    planned = row.planned
    if not planned.location:
        raise SlideError("The release that graded this slide did not record where it is. Grade it again.")
    location, state = locate(planned.location), planned.checked or planned.state
    if found := find_unchanged(location, state, row.result.content, store.folder, planned.manifest):
        return found
    if isinstance(location, Url) and (cause := why_unreachable(location, planned.manifest)):
        advice = " Results hold no signature, so a signed link works only while its manifest holds a valid one."
        is_unsigned = location.is_web and isinstance(cause, RefusedError)
        raise SlideError(f"The slide at {location} cannot be read: {cause}.{advice * is_unsigned}")
    if isinstance(location, Url) or os.path.exists(location):
        raise SlideError("The slide has changed since it was graded. Grade it again.")
    raise SlideError(f"The slide is no longer at {location}.")

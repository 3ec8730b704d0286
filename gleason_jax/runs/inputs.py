"""From the slides, folders and manifests that a user names to the list of slides to grade."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gleason_jax.errors import UsageError
from gleason_jax.slides.formats import slides_in
from gleason_jax.slides.pixel_size import check_fallback, mpp_in
from gleason_jax.tables import TABLE_SUFFIXES, read_table

_HE = re.compile(r"h(and)?es?|ha?emato(xylin|xilin)e?(and)?eosine?")


@dataclass(frozen=True)
class SlideRequest:
    path: Path
    # Used only if the slide's own pixel size is missing or absurd.
    fallback_mpp: float | None = None
    # From a manifest; they overrule what the slide states or looks like.
    mpp: float | None = None
    stain: str | None = None

    @property
    def is_stated_he(self) -> bool:
        return bool(_HE.fullmatch(re.sub(r"[^a-z]", "", (self.stain or "").lower())))


def collect_requests(inputs: Iterable[Path], fallback_mpp: float | None = None) -> list[SlideRequest]:
    """One request a slide, in the order given, however often it is named."""
    check_fallback(fallback_mpp)
    requests: dict[str, SlideRequest] = {}
    for source in inputs:
        found = list(_requests_in(source, fallback_mpp))
        if not found:
            raise UsageError(f"There are no slides in {source}.")
        for request in found:
            key = os.path.realpath(request.path)
            requests[key] = _merged(requests.get(key, request), request)
    return list(requests.values())


def _requests_in(source: Path, fallback_mpp: float | None) -> Iterator[SlideRequest]:
    if source.is_dir():
        yield from (SlideRequest(path, fallback_mpp) for path in slides_in(source))
    elif source.suffix.lower() in TABLE_SUFFIXES:
        for row in read_table(source, "slide"):
            yield SlideRequest(row.path("slide"), fallback_mpp, mpp_in(row), row.optional("stain"))
    elif source.exists():
        yield SlideRequest(source, fallback_mpp)
    else:
        raise UsageError(f"{source} does not exist.")


def _merged(first: SlideRequest, second: SlideRequest) -> SlideRequest:
    for field in ("mpp", "stain"):
        values = getattr(first, field), getattr(second, field)
        if None not in values and values[0] != values[1]:
            raise UsageError(f"{first.path} is listed twice, with {field} {values[0]} and {values[1]}.")
    return SlideRequest(first.path, first.fallback_mpp, first.mpp or second.mpp, first.stain or second.stain)

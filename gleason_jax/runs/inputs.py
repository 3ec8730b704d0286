"""From the slides, folders and manifests that a user names to the list of slides to grade."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gleason_jax.errors import UsageError
from gleason_jax.slides.folders import is_dicom, parts_of, slides_in
from gleason_jax.slides.pixel_size import check_fallback, mpp_in
from gleason_jax.tables import CASE_COLUMNS, TABLE_SUFFIXES, Row, read_table

_PATH_COLUMNS = ("slide", "patch", "image")
_HE = re.compile(r"h(and)?es?|ha?emato(xylin|xilin)e?(and)?eosine?")


@dataclass(frozen=True)
class SlideRequest:
    path: Path
    # Used only if the slide's own pixel size is missing or absurd.
    fallback_mpp: float | None = None
    # From a manifest; they overrule what the slide states or looks like.
    mpp: float | None = None
    stain: str | None = None
    # Empty if a manifest's case column gives none, and `None` if there is no such column.
    case: str | None = None

    def absolute(self) -> "SlideRequest":
        """For another process, which has another working folder."""
        return replace(self, path=self.path.absolute())

    @property
    def is_stated_he(self) -> bool:
        return bool(_HE.fullmatch(re.sub(r"[^a-z]", "", (self.stain or "").lower())))


def collect_requests(inputs: Iterable[Path], fallback_mpp: float | None = None) -> list[SlideRequest]:
    """One request a slide, in the order given, however often it or its parts are named."""
    check_fallback(fallback_mpp)
    requests: dict[str, SlideRequest] = {}
    for source in inputs:
        found = list(_requests_in(source))
        if not found:
            raise UsageError(f"There are no slides in {source}.")
        for request in found:
            path = parts_of(request.path)[0] if is_dicom(request.path) else request.path
            request, key = replace(request, path=path, fallback_mpp=fallback_mpp), os.path.realpath(path)
            requests[key] = _merged(requests.get(key, request), request)
    return list(requests.values())


def _requests_in(source: Path) -> Iterator[SlideRequest]:
    if os.path.isdir(source):
        yield from map(SlideRequest, slides_in(source))
    elif source.suffix.lower() in TABLE_SUFFIXES:
        yield from map(_listed, read_table(source, *_PATH_COLUMNS))
    elif os.path.exists(source):
        yield SlideRequest(source)
    else:
        raise UsageError(f"{source} does not exist.")


def _listed(row: Row) -> SlideRequest:
    path = row.path(next(column for column in _PATH_COLUMNS if column in row.fields))
    # A DICOM slide is often known by its folder.
    if os.path.isdir(path) and len(inside := list(slides_in(path))) == 1:
        (path,) = inside
    case = (row.case or "") if row.fields.keys() & CASE_COLUMNS else None
    return SlideRequest(path, mpp=mpp_in(row), stain=row.optional("stain"), case=case)


def _merged(first: SlideRequest, second: SlideRequest) -> SlideRequest:
    for field in ("mpp", "stain", "case"):
        one, other = getattr(first, field), getattr(second, field)
        if one and other and one != other:
            raise UsageError(f"{first.path} is listed twice, with {field} {one} and {other}.")
        if not one and other is not None:
            first = replace(first, **{field: other})
    return first

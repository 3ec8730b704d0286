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
_CORES_COLUMNS = ("cores", "n_cores", "num_cores", "number_of_cores", "core_count")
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
    # How many cores a manifest says that the slide holds.
    cores: int | None = None
    # A manifest's other columns as (header, text), in its order and under its own headers. `None` without a manifest.
    other_columns: tuple[tuple[str, str], ...] | None = None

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
    path = row.path(path_column := next(column for column in _PATH_COLUMNS if column in row.fields))
    # A DICOM slide is often known by its folder.
    if os.path.isdir(path) and len(inside := list(slides_in(path))) == 1:
        (path,) = inside
    case = (row.case or "") if row.fields.keys() & CASE_COLUMNS else None
    cores_column = next((column for column in _CORES_COLUMNS if column in row.fields), "cores")
    if (cores := row.number(cores_column)) is not None and not (cores >= 1 and cores.is_integer()):
        raise row.error(f"{cores_column} is {row[cores_column]}; it must be a whole number from 1.")
    used = {path_column, cores_column, "mpp", "stain", "case"}
    others = tuple((header, row[column]) for column, header in row.headers.items() if column not in used)
    stated_cores = None if cores is None else int(cores)
    return SlideRequest(path, None, mpp_in(row), row.optional("stain"), case, stated_cores, others)


def _merged(first: SlideRequest, second: SlideRequest) -> SlideRequest:
    for field in ("mpp", "stain", "case", "cores", "other_columns"):
        one, other = getattr(first, field), getattr(second, field)
        if one and other and one != other and field != "other_columns":
            raise UsageError(f"{first.path} is listed twice, with {field} {one} and {other}.")
        if not one and other is not None:
            first = replace(first, **{field: other})
    return first

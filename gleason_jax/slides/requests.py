"""From the slides, folders and manifests that a user names to the list of slides to grade."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location, Url, full_name, name_without_secrets
from gleason_jax.slides.buckets import is_folder, slides_in_bucket
from gleason_jax.slides.folders import is_dicom, parts_of, slides_in
from gleason_jax.slides.links import told_apart
from gleason_jax.slides.pixel_size import check_fallback, mpp_in
from gleason_jax.tables import TABLE_SUFFIXES, Row, check_cases_filled, columns, is_he, name_key, parse_rows, read_table

_NAMED = 5


@dataclass(frozen=True)
class SlideRequest:
    path: Location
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
    # The manifest that lists it.
    manifest: Location | None = None

    def absolute(self) -> "SlideRequest":
        """For another process, which has another working folder."""
        return replace(self, path=self.path.absolute())

    @property
    def is_stated_he(self) -> bool:
        return bool(self.stain and is_he(self.stain))


def collect_requests(inputs: Iterable[Location], fallback_mpp: float | None = None) -> list[SlideRequest]:
    """One request a slide, in the order given, however often it or its parts are named."""
    check_fallback(fallback_mpp)
    named: list[SlideRequest] = []
    for source in inputs:
        if not (found := list(_requests_in(source))):
            raise UsageError(f"There are no slides in {source}.")
        named += found
    requests: dict[str, SlideRequest] = {}
    for request, path in zip(named, told_apart([request.path for request in named]), strict=True):
        path = parts_of(path)[0] if isinstance(path, Path) and is_dicom(path) else path
        request, key = replace(request, path=path, fallback_mpp=fallback_mpp), full_name(path)
        requests[key] = _merged(requests.get(key, request), request)
    return list(requests.values())


def _requests_in(source: Location) -> Iterator[SlideRequest]:
    if is_folder(source) if isinstance(source, Url) else os.path.isdir(source):
        yield from map(SlideRequest, _slides_but_masks(source))
    elif source.suffix.lower() in TABLE_SUFFIXES:
        check_cases_filled(rows := read_table(source, *columns.SLIDE))
        yield from parse_rows(rows, _listed)
    elif isinstance(source, Url) or os.path.exists(source):
        yield SlideRequest(source)
    else:
        raise UsageError(f"{name_without_secrets(str(source))} does not exist.")


def _slides_but_masks(folder: Location) -> list[Location]:
    """A real slide may be named like a mask, so the user is told."""
    masks: list[Location] = []
    found = slides_in_bucket(folder, masks.append) if isinstance(folder, Url) else slides_in(folder, masks.append)
    slides: list[Location] = list(found)
    if masks:
        names = ", ".join(map(str, masks[:_NAMED])) + f" and {len(masks) - _NAMED:,} more" * (len(masks) > _NAMED)
        logging.getLogger(__name__).warning("Left out as masks: %s. To grade such a file, name it itself.", names)
    return slides


def _listed(row: Row) -> SlideRequest:
    for name, header in row.headers.items():
        if row.optional(name) and name != (plain := name.rstrip("0123456789_.")) and plain in columns.SLIDE_FILE:
            raise row.error(f"the column '{header}' seems to name another slide. Give each slide a row of its own.")
    path = row.path(row.column(columns.SLIDE))
    # A DICOM slide is often known by its folder.
    if isinstance(path, Path) and os.path.isdir(path) and len(inside := list(slides_in(path))) == 1:
        (path,) = inside
    used = {row.column(names) for names in (columns.SLIDE, columns.MPP, columns.STAIN, columns.CORES, columns.CASE)}
    return SlideRequest(
        path,
        mpp=mpp_in(row),
        stain=row.stain,
        case=(row.case or "") if row.has(columns.CASE) else None,
        cores=_cores(row),
        other_columns=tuple((header, row[name]) for name, header in row.headers.items() if name not in used),
        manifest=row.table,
    )


def _cores(row: Row) -> int | None:
    cores = row.number(column := row.column(columns.CORES))
    if cores is not None and not (cores >= 1 and cores.is_integer()):
        raise row.error(f"{column} is {row[column]}; it must be a whole number from 1.")
    return None if cores is None else int(cores)


def _merged(first: SlideRequest, second: SlideRequest) -> SlideRequest:
    """One slide that is named twice, with what either naming knows of it."""
    for field, meaning in (("mpp", float), ("stain", is_he), ("case", name_key), ("cores", int)):
        one, other = getattr(first, field), getattr(second, field)
        if one and other and meaning(one) != meaning(other):
            raise UsageError(f"{first.path} is listed twice, with {field} {one} and {other}.")
    stated = {name: value for name, value in vars(second).items() if value is not None and not getattr(first, name)}
    return replace(first, **stated)

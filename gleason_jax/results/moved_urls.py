"""Which rows are continued by a slide that has moved to a server, from one or on one, or whose link was renewed."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import Location, Url, locate
from gleason_jax.common.remote.file import versions
from gleason_jax.common.remote.versions import MissingError, RemoteError, Version
from gleason_jax.common.threads import map_ahead
from gleason_jax.grading.result import SlideResult
from gleason_jax.results.plans import PlannedSlide
from gleason_jax.slides.folders import ALL_SUFFIXES
from gleason_jax.slides.identity import content_size, file_size, version_state

_COMPARED_AT_ONCE = 8

_Row = tuple[PlannedSlide, SlideResult | None]


def moved_on_servers(
    rows: Sequence[_Row], slides: Mapping[str, Location], known: Mapping[str, Version | RemoteError]
) -> Iterator[tuple[PlannedSlide, str]]:
    """Rows that no slide has claimed, each with its last result, and the location of the new slide that it is.

    `known` has the versions of the slides that are on servers.
    """
    stored = {old.key: url for old, _ in rows if isinstance(url := locate(old.location), Url)}
    if rows and (stored or known):
        yield from _renewed(rows, stored, slides, known)
        yield from _with_same_bytes(rows, stored, slides, known)


def _renewed(
    rows: Sequence[_Row],
    stored: Mapping[str, Url],
    slides: Mapping[str, Location],
    known: Mapping[str, Version | RemoteError],
) -> Iterator[tuple[PlannedSlide, str]]:
    """Only the hash differs, so a part of the query has changed which may be a signature, or may name another slide."""
    by_state, by_name = defaultdict(list), defaultdict(list)
    for old, result in rows:
        if url := stored.get(old.key):
            by_name[url.unmarked].append((old, result))
            by_state[url.unmarked, old.checked].append(old)
    for location, slide in slides.items():
        if isinstance(slide, Url):
            version, namesakes = known[location], by_name[slide.unmarked]
            if isinstance(version, Version) and (same := by_state[slide.unmarked, version_state(version)]):
                yield same.pop(0), location
            # A link that had expired left nothing to compare or to lose, and the file's name says enough.
            elif slide.suffix.lower() in ALL_SUFFIXES and len(namesakes) == 1 and namesakes[0][1] is None:
                yield namesakes[0][0], location


def _with_same_bytes(
    rows: Sequence[_Row],
    stored: Mapping[str, Url],
    slides: Mapping[str, Location],
    known: Mapping[str, Version | RemoteError],
) -> Iterator[tuple[PlannedSlide, str]]:
    """Rows whose files are gone. Only slides of the same size are read."""
    by_size = defaultdict(list)
    for old, result in rows:
        if result and result.content and result.fingerprint:
            by_size[content_size(result.content)].append((old, result.fingerprint))

    def earlier(location: str) -> list[PlannedSlide]:
        version = known.get(location)
        size = file_size(slides[location]) if version is None else getattr(version, "size", None)
        gone = [
            (old, found)
            for old, found in by_size.get(size or 0, ())
            if (version is not None or old.key in stored) and _is_gone(locate(old.location))
        ]
        with contextlib.suppress(OSError):
            own = gone and fingerprint(slides[location])
            return [old for old, found in gone if found == own]
        return []

    for location, olds in zip(slides, map_ahead(earlier, slides, _COMPARED_AT_ONCE), strict=True):
        yield from ((old, location) for old in olds)


def _is_gone(location: Location) -> bool:
    if isinstance(location, Url):
        # Without the part that its hash stands for, it is another address.
        return location.unmarked == str(location) and isinstance(versions([location])[0], MissingError)
    return not os.path.exists(location)

"""Fitting a run's slides to the rows that its folder holds: which rows they continue, and which they end."""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gleason_jax.common.files import digest
from gleason_jax.common.installation import VERSION
from gleason_jax.common.locations import Url, full_name, locate
from gleason_jax.common.remote.file import versions
from gleason_jax.common.remote.versions import RemoteError, Version
from gleason_jax.results.moved_urls import moved_on_servers
from gleason_jax.results.plans import PlannedSlide, slide_key
from gleason_jax.results.store import ResultStore
from gleason_jax.slides.folders import RESULTS_MARKER
from gleason_jax.slides.identity import (
    NO_FILE,
    content_size,
    covers_every_byte,
    endings,
    file_content,
    file_size,
    file_standing,
    file_state,
    undated,
    version_state,
)
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.tables import name_key

_NAMED = 5


class Planner:
    """Plans one run into the folder of `store`. A slide keeps its row, and its result, when its file moves."""

    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self._earlier = {row.planned.key: row.planned for row in store.rows()}
        self._content = functools.cache(lambda location: file_content(Path(location)))
        self._versions: dict[str, Version | RemoteError] = {}

    def slides(self, requests: Sequence[SlideRequest], networks: str, context: str) -> tuple[PlannedSlide, ...]:
        """One for each request. `networks` is the hash of a model's networks."""
        locations = [full_name(request.path) for request in requests]
        urls = [request.path for request in requests if isinstance(request.path, Url)]
        self._versions = dict(zip(map(str, urls), versions(urls), strict=True))
        keys = self._keys(dict(zip(locations, requests, strict=True)))
        return tuple(
            self._planned(request, location, keys[location], networks, context)
            for request, location in zip(requests, locations, strict=True)
        )

    def may_keep(self, planned: PlannedSlide) -> bool:
        """False for a slide on a server that has not shown it to be unchanged, whatever its `state`."""
        found = self._versions.get(planned.location)
        return found is None or (isinstance(found, Version) and bool(found.tag))

    def left_out(self, slides: Sequence[PlannedSlide]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The keys of the rows that an edited manifest ends, and of those that it takes out of their cases.

        Another manifest only adds to a case: it may be a second batch, and the first may hold the cancer.
        """
        named = {planned.key: planned for planned in slides if planned.manifest}
        cases = {name_key(planned.case) for planned in named.values() if planned.case}
        manifests = {planned.manifest for planned in named.values()}
        unread = {key for key in self._earlier if not self._store.last_read(key)}
        # A case that the run does not name is left as it is, unless nothing is known of it.
        kept_cases = {
            name_key(old.case) for key, old in self._earlier.items() if old.case and key not in unread
        } - cases
        by_manifest = defaultdict(list)
        for old in self._earlier.values():
            if old.manifest:
                by_manifest[old.manifest].append(old)
        dropped, uncased = [], []
        for manifest, listed in by_manifest.items():
            again = [(old, named[old.key]) for old in listed if old.key in named]
            omitted = [old for old in listed if old.key not in named]
            typos = [old.key for old in omitted if old.state == NO_FILE and old.key in unread]
            if any(_is_same_manifest(old, new) for old, new in again):
                ended = [old for old in omitted if name_key(old.case or "") not in kept_cases]
                dropped += [old.key for old in ended if old.key in unread]
                uncased += [old.key for old in ended if old.key not in unread and old.case]
            elif len(typos) == len(omitted) and (again or manifest in manifests):
                # A mended copy of the manifest, or one in which every path was wrong.
                dropped += typos
        return tuple(dropped), tuple(uncased)

    def notes(self, slides: Sequence[PlannedSlide], dropped: Sequence[str], uncased: Sequence[str]) -> Iterator[str]:
        """What the user should know about the cases, and about rows that the run does not name."""
        cases = {name_key(planned.case) for planned in slides if planned.case}
        settled = {*dropped, *uncased, *(planned.key for planned in slides)}
        staying = [
            key for key, old in self._earlier.items() if key not in settled and name_key(old.case or "") in cases
        ]
        for found, text in (
            ([planned for planned in slides if cases and planned.case == ""], "The manifest gives no case for"),
            ([self._earlier[key] for key in dropped], "No longer in the manifest and never graded, so dropped"),
            ([self._earlier[key] for key in uncased], "No longer in the manifest, so no longer in a case"),
            ([self._earlier[key] for key in staying], "Still in these cases from earlier runs, until you drop them"),
        ):
            if found:
                names = ", ".join(planned.slide for planned in found[:_NAMED])
                yield f"{text}: {names}{f' and {len(found) - _NAMED} more' * (len(found) > _NAMED)}."

    def _planned(self, request: SlideRequest, location: str, key: str, networks: str, context: str) -> PlannedSlide:
        version = self._versions.get(location)
        state = checked = file_state(request.path) if version is None else version_state(version)
        earlier, read, standing = self._earlier.get(key), self._store.last_read(key), file_standing(request.path)
        if earlier and earlier.checked == checked:
            state = earlier.state
        elif version is None and read and read.result.content and read.result.content == self._content(location):
            # Samples can miss an edit, so a move or a `chmod` must account for the change.
            is_explained = earlier and earlier.state == read.state and earlier.standing != standing
            if is_explained or covers_every_byte(read.result.content):
                state = read.state
        own = digest(VERSION, networks, context, state, request.mpp, request.stain)
        manifest = full_name(request.manifest) if request.manifest else ""
        listing = manifest, request.cores, request.other_columns or ()
        if earlier and not manifest:
            listing = earlier.manifest, earlier.cores, earlier.other_columns
        sources = own, digest(own, request.fallback_mpp)
        return PlannedSlide(key, str(request.path), request.case, sources, location, state, checked, *listing, standing)

    def _keys(self, requests: Mapping[str, SlideRequest]) -> dict[str, str]:
        """By location: the key of the row that the slide continues, or a new one."""
        keys = {old.location: key for key, old in self._earlier.items() if old.location in requests}
        on_disk = self._moved_with_the_folder, self._moved_alone
        for find in (*on_disk, self._moved_on_servers):
            taken = set(keys.values())
            unplaced = {location: request for location, request in requests.items() if location not in keys}
            unclaimed = [old for key, old in self._earlier.items() if old.location and key not in taken]
            if find in on_disk:
                unplaced = {
                    location: request for location, request in unplaced.items() if location not in self._versions
                }
                unclaimed = [old for old in unclaimed if isinstance(locate(old.location), Path)]
            for old, location in find(unclaimed, unplaced) if unplaced else ():
                if location not in keys and old.key not in taken:
                    keys[location] = old.key
                    taken.add(old.key)
        # A row keeps its key when its slide moves, so a new slide in the old place needs another.
        in_use = {key for key, old in self._earlier.items() if old.location}
        for location in requests.keys() - keys.keys():
            usual = slide_key(requests[location].path)
            candidates = itertools.chain([usual], (f"{usual}_{number}" for number in itertools.count(2)))
            keys[location] = next(key for key in candidates if key not in in_use)
        return keys

    def _moved_with_the_folder(
        self, rows: Sequence[PlannedSlide], requests: Mapping[str, SlideRequest]
    ) -> Iterator[tuple[PlannedSlide, str]]:
        """Rows whose paths end as a slide's does, below the folder that holds both it and the results."""
        results, by_ending = self._store.folder.resolve(), {}
        for location in requests:
            if common := next((up for up in (results, *results.parents) if Path(location).is_relative_to(up)), None):
                by_ending[Path(location).relative_to(common)] = location, results.relative_to(common)
        for old in reversed(rows):
            for ending in endings(Path(old.location)):
                if ending in by_ending:
                    location, way_to_results = by_ending[ending]
                    old_results = Path(old.location).parents[len(ending.parts) - 1] / way_to_results
                    is_copy = old_results != results and os.path.exists(old_results / RESULTS_MARKER)
                    if is_copy or self._has_moved(old, requests[location], location, ending):
                        yield old, location

    def _has_moved(self, old: PlannedSlide, request: SlideRequest, location: str, ending: Path) -> bool:
        read, is_named_alike = self._store.last_read(old.key), old.slide == str(request.path)
        content = undated(read.result.content) if read else ""
        if os.path.exists(old.location):
            return is_named_alike and bool(content) and content == undated(self._content(location))
        if is_named_alike or not read:
            return True
        # With no contents to compare, a file name alone is too little to give up a result for.
        return content == undated(self._content(location)) if content else len(ending.parts) > 1

    def _moved_alone(
        self, rows: Sequence[PlannedSlide], requests: Mapping[str, SlideRequest]
    ) -> Iterator[tuple[PlannedSlide, str]]:
        """Rows whose files are gone, and a slide that has the same contents."""
        by_content, by_state = defaultdict(list), {}
        for old in rows:
            if not os.path.exists(old.location):
                by_state[Path(old.location).name, old.checked or old.state] = old
                if (read := self._store.last_read(old.key)) and read.result.content:
                    by_content[undated(read.result.content)].append(old)
        sizes = set(map(content_size, by_content))
        for location in requests if by_state else ():
            path = Path(location)
            if (state := file_state(path)) != NO_FILE and (path.name, state) in by_state:
                yield by_state[path.name, state], location
            elif file_size(path) in sizes and (copies := by_content.get(undated(self._content(location)))):
                yield copies.pop(0), location

    def _moved_on_servers(
        self, rows: Sequence[PlannedSlide], requests: Mapping[str, SlideRequest]
    ) -> Iterator[tuple[PlannedSlide, str]]:
        results = [(old, read.result if (read := self._store.last_read(old.key)) else None) for old in rows]
        return moved_on_servers(results, {location: one.path for location, one in requests.items()}, self._versions)


def _is_same_manifest(old: PlannedSlide, new: PlannedSlide) -> bool:
    """It is where it was, or it has moved with a slide that it lists."""
    has_moved = old.location != new.location and Path(old.manifest).name == Path(new.manifest).name
    return old.manifest == new.manifest or has_moved

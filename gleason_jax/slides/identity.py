"""Telling whether a slide's files are still the ones that were graded, and where they may have gone."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import checksum_and_fingerprint, digest, fingerprint
from gleason_jax.common.locations import Location, Url, locate
from gleason_jax.common.remote import file as remote
from gleason_jax.common.remote.versions import RemoteError, Version
from gleason_jax.slides.folders import parts_of
from gleason_jax.slides.requests import collect_requests

# Grading reads a small part of a large slide, so reading all of it for a checksum would slow it.
_MOST_BYTES_READ_WHOLE = 64 << 20
_SAMPLES = 128

NO_FILE = digest([()])


def file_state(slide: Location) -> str:
    """A hash of sizes and times, which costs no reading. Any change alters it, and so does a `chmod` or a copy."""
    if isinstance(slide, Url):
        try:
            return version_state(remote.version(slide))
        except RemoteError:
            return NO_FILE
    return digest([_state(part) for part in parts_of(slide)])


def version_state(version: Version | RemoteError) -> str:
    """The `file_state` of a file on a server."""
    return NO_FILE if isinstance(version, RemoteError) else digest(*version)


def file_standing(slide: Location) -> str:
    """A hash of the place, permissions and owner. If it changes, that explains a new `file_state` without an edit."""
    if isinstance(slide, Url):
        return ""
    try:
        stats = [part.stat() for part in _regular_parts(slide)]
    except OSError:
        return ""
    return digest(os.path.realpath(slide), [(one.st_mode, one.st_uid, one.st_gid, one.st_nlink) for one in stats])


def file_content(slide: Location) -> str:
    """The slide's size and a hash of its bytes, which a move or a `chmod` leaves alone. Empty if it cannot be read.

    A large slide is only sampled, so its modification time counts too. On a server, only its size and version do.
    """
    if isinstance(slide, Url):
        return f"{file_size(slide)}-{state}@" if (state := file_state(slide)) != NO_FILE else ""
    return identify(slide)[0]


def identify(slide: Path) -> tuple[str, str]:
    """The `file_content` and the `fingerprint`: both, or neither if it cannot be read. A small slide is read once."""
    try:
        stats = {part: part.stat() for part in _regular_parts(slide)}
        if slide not in stats:
            return "", ""
        if (size := file_size(slide)) <= _MOST_BYTES_READ_WHOLE:
            found = {part: checksum_and_fingerprint(part) for part in stats}
            return f"{size}-{digest([checksum for checksum, _ in found.values()])}", found[slide][1]
        hashes = [fingerprint(part, _SAMPLES * stat.st_size // size + 1) for part, stat in stats.items()]
        return f"{size}-{digest(hashes)}@{int(max(stat.st_mtime for stat in stats.values()))}", fingerprint(slide)
    except OSError:
        return "", ""


def undated(content: str) -> str:
    """A `file_content` without its time: enough to know a slide by, but not to keep its result."""
    return content.partition("@")[0]


def covers_every_byte(content: str) -> bool:
    """False for the `file_content` of a slide that was only sampled."""
    return content == undated(content)


def content_size(content: str) -> int:
    """The bytes of the slide that `file_content` was given."""
    return int(content.partition("-")[0])


def file_size(slide: Location) -> int:
    """The bytes in all of a slide's files."""
    if isinstance(slide, Url):
        try:
            with slide.open("rb") as file:
                return file.size
        except RemoteError:
            return 0
    return sum(state[0] for part in _regular_parts(slide) if (state := _state(part)))


def endings(location: Path) -> Iterator[Path]:
    """`a/b/c`, `b/c` and `c` for `/a/b/c`: what may be left of a path when a folder above it has moved."""
    return (Path(*location.parts[start:]) for start in range(1, len(location.parts)))


def find_unchanged(location: Location, state: str, content: str, results: Path, manifest: str = "") -> Location | None:
    """The slide as it was graded: where it was, or where it lies if it has moved along with the folder `results`.

    A stored URL has no signature, so it is looked up in the `manifest` that listed it.
    """
    if isinstance(location, Url):
        links = _links_to(location, manifest)
        return next((link for link in links if version_state(*remote.versions([link])) == state), None)
    folders = results.resolve(), *results.resolve().parents
    for place in (location, *(folder / ending for folder in folders for ending in endings(location))):
        if _state(place) and (file_state(place) == state or (content and file_content(place) == content)):
            return place
    return None


def why_unreachable(stored: Url, manifest: str) -> RemoteError | None:
    """Why `find_unchanged` gave nothing for a URL. `None` if the slide is there, and so has changed."""
    (found,) = remote.versions(_links_to(stored, manifest)[:1])
    return found if isinstance(found, RemoteError) else None


def _links_to(stored: Url, manifest: str) -> list[Url]:
    table = locate(manifest)
    listed = _links_in(table, file_state(table)).get(stored.unmarked, []) if manifest else []
    return [*(listed if len(listed) == 1 else [link for link in listed if link == stored]), stored]


@functools.lru_cache(maxsize=4)
def _links_in(manifest: Location, _state: str) -> dict[str, list[Url]]:
    links = defaultdict(list)
    with contextlib.suppress(UsageError):
        for request in collect_requests([manifest]):
            if isinstance(request.path, Url):
                links[request.path.unmarked].append(request.path)
    return links


def _regular_parts(slide: Path) -> list[Path]:
    # Opening a pipe would wait for ever.
    return [part for part in parts_of(slide) if _state(part) and part.is_file()]


def _state(path: Path) -> tuple[int, ...]:
    """The time of the last change of any kind is in it, because copying can keep a file's size and date."""
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns

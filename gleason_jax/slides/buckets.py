"""Which objects below a bucket's folder are slides."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location, Url
from gleason_jax.common.remote.file import files_below, version
from gleason_jax.common.remote.versions import MissingError, RefusedError, RemoteError
from gleason_jax.slides.folders import ALL_SUFFIXES, DICOM_SUFFIXES, RESULTS_MARKER, folders_left_out, slides_among
from gleason_jax.tables import TABLE_SUFFIXES

Exists = Callable[[Location], bool]


def is_folder(url: Url) -> bool:
    """Only in a bucket, since a web server cannot list one. A name without a known ending is looked up."""
    if url.is_web or not url.path.strip("/") or url.path.endswith("/"):
        return not url.is_web
    if url.suffix.lower() in ALL_SUFFIXES | TABLE_SUFFIXES:
        return False
    try:
        version(url, anew=True)
    except RemoteError as error:
        # To a user who may list only some folders, a missing object is a refusal too.
        return isinstance(error, MissingError | RefusedError)
    return False


def slides_in_bucket(folder: Url, on_mask: Callable[[Url], None] = lambda _url: None) -> Iterator[Url]:
    """What `slides_in` gives for the same files on disk. A folder's DICOM files count as one slide."""
    files, folders = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for path in _listing(folder):
        above, _, name = path.rpartition("/")
        files[above].add(name)
        while above:
            above, _, name = above.rpartition("/")
            folders[above].add(name)

    def walk(at: str) -> Iterator[Url]:
        def visible(names: set[str]) -> list[Url]:
            return [replace(folder, path=f"{at}/{name}") for name in sorted(names) if not name.startswith(".")]

        # A name that ends in a slash only marks a folder, and a Zarr slide is one.
        here = visible(files[at] - {""} | {name for name in folders[at] if name.lower().endswith(".zarr")})
        dicom = [url for url in here if url.suffix.lower() in DICOM_SUFFIXES]
        yield from (slides := slides_among(here, lambda url: url in dicom[:1], on_mask))
        left_out = folders_left_out(slides, has_results=RESULTS_MARKER in files[at])
        for inner in visible(folders[at]):
            if inner.path.rpartition("/")[2] not in left_out and RESULTS_MARKER not in files[inner.path]:
                yield from walk(inner.path)

    yield from walk(folder.path.rstrip("/"))


def exists_below(folder: Url) -> Exists:
    """Tells from one listing whether there is such an object or folder."""
    paths = {str(above) for path in map(PurePosixPath, _listing(folder)) for above in (path, *path.parents)}
    return lambda location: isinstance(location, Url) and location.path in paths


def _listing(folder: Url) -> list[str]:
    try:
        return files_below(folder)
    except RemoteError as error:
        raise UsageError(f"{folder} cannot be listed: {error}.") from None

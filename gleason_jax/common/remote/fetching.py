"""A file's version, its parts, or all of it. Every answer is held to the version, so two are never mixed."""

import functools
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from typing import IO

from gleason_jax.common.files import digest
from gleason_jax.common.locations import Url
from gleason_jax.common.remote import answers, schemes
from gleason_jax.common.remote.answers import PassingError, read_up_to
from gleason_jax.common.remote.schemes import Answer
from gleason_jax.common.remote.trying import all_of, ask, listing, wait_for
from gleason_jax.common.remote.versions import ChangedError, RemoteError, Span, Version

START_BYTES = 1024

_PROBES, _PROBE_BYTES = 8, 512
_BLOCK_BYTES = 1 << 20
_CUT_SHORT = "the server's answer is cut short"


class NoRangesError(RemoteError):
    """The server has answered a request for a part with the whole file."""


def ask_version(url: Url) -> tuple[Version, bool]:
    """With whether the server sends parts. It is a GET, since a signed link allows no HEAD."""

    async def take(answer: Answer) -> tuple[int | None, str, bytes, bool]:
        if answer.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return 0, "empty", b"", True
        await answers.check_status(answer)
        span, size = answers.extent(answer)
        start = await read_up_to(answer, START_BYTES + bool(span))
        answers.check_no_page(answer, start)
        if size is not None:
            _check_part(span or (0, min(size, START_BYTES)), (0, min(size, START_BYTES)), start)
        return size, answers.tag(answer), start, span is not None

    schemes.load_library(url)
    size, tag, start, serves_ranges = wait_for(ask(url, (0, START_BYTES), take))
    samples = [start]
    if size and serves_ranges and not tag:
        ends = (size * number // _PROBES for number in range(1, _PROBES + 1))
        samples += fetch(url, Version(size, tag, ""), [(max(end - _PROBE_BYTES, 0), end) for end in ends if end])
    return Version(size, tag, digest(samples)), serves_ranges


def fetch(url: Url, version: Version, spans: Sequence[Span]) -> list[bytes]:
    """All at once. The spans lie within the file, and none is empty."""

    async def take(span: Span, answer: Answer) -> bytes:
        sent = await _checked(answer, version)
        if sent is None and span != (0, version.size):
            raise NoRangesError("the server ignores byte ranges")
        # One more, which shows an answer that is too long.
        found = await read_up_to(answer, span[1] - span[0] + 1)
        _check_part(sent or span, span, found)
        return found

    return wait_for(all_of(ask(url, span, functools.partial(take, span)) for span in spans))


def download(url: Url, file: IO[bytes], most_bytes: int, version: Version | None = None) -> int:
    """Writes the whole file from one answer, and gives its checksum."""

    async def take(answer: Answer) -> int:
        await (_checked(answer, version) if version else answers.check_status(answer))
        (span, size), checksum = answers.extent(answer), 0
        file.seek(0)
        file.truncate()
        while block := await read_up_to(answer, _BLOCK_BYTES):
            if not file.tell():
                answers.check_no_page(answer, block[:START_BYTES])
            if max(size or 0, file.tell() + len(block)) > most_bytes:
                raise RemoteError(f"it is larger than {most_bytes / 1e6:,.0f} MB, the most that is fetched whole")
            write(file, block)
            checksum = zlib.crc32(block, checksum)
        if size is not None and (file.tell() != size or span not in (None, (0, size))):
            raise PassingError(_CUT_SHORT)
        return checksum

    schemes.load_library(url)
    return wait_for(ask(url, None, take))


def write(file: IO[bytes], block: bytes) -> None:
    """A full disk must not pass for a fault of the connection."""
    try:
        file.write(block)
    except OSError as error:
        raise RemoteError(f"its temporary copy cannot be written ({error.strerror}); set TMPDIR") from None


def list_files(url: Url) -> list[str]:
    """The paths of all objects below a bucket's folder."""
    schemes.load_library(url)
    return wait_for(listing(url))


async def _checked(answer: Answer, version: Version) -> Span | None:
    """Raises unless the answer is of this version. Gives the part that it holds, or `None` for the whole."""
    if answer.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise ChangedError
    await answers.check_status(answer)
    span, size = answers.extent(answer)
    if answers.tag(answer) != version.tag or (size != version.size and None not in (size, version.size)):
        if span is None:
            answers.check_no_page(answer, await read_up_to(answer, START_BYTES))
        raise ChangedError
    return span


def _check_part(sent: Span, asked: Span, found: bytes) -> None:
    if sent != asked or len(found) > asked[1] - asked[0]:
        raise PassingError("the server answers with other bytes than were asked for")
    if len(found) < asked[1] - asked[0]:
        raise PassingError(_CUT_SHORT)

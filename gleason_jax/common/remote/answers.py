"""Judging a server's answer: whether it is the bytes that were asked for, and if not, whether to ask again."""

import errno
import os
import re
import socket
import ssl
from collections.abc import Iterator
from http import HTTPStatus

from gleason_jax.common.remote.schemes import Answer
from gleason_jax.common.remote.versions import MissingError, RefusedError, RemoteError, Span

_WORTH_ANOTHER_TRY = frozenset({408, 425, 429, 500, 502, 503, 504})
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)")
_PAGE_START = re.compile(rb"(\xef\xbb\xbf)?\s*<")
_ERROR_BYTES = 4096
# Errors of aiohttp and botocore, by name, since botocore may not be installed.
_BAD_URL = frozenset({"InvalidURL", "ParamValidationError", "NonHttpUrlClientError"})
_BAD_CREDENTIALS = re.compile(r"Credential|Profile|Token|SSO|ConfigParse|Refresh|NonRetryable")


class PassingError(RemoteError):
    """Another try may go well."""


class SilenceError(PassingError):
    """There was no answer at all."""


async def read_up_to(answer: Answer, count: int) -> bytes:
    blocks = []
    while count > 0 and (block := await answer.read(count)):
        blocks.append(block)
        count -= len(block)
    return b"".join(blocks)


async def check_status(answer: Answer) -> None:
    """Passes only a file or a part of one. An error's body may repeat the signature, so it is never quoted."""
    if answer.status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        if answer.headers.get("content-encoding", "identity").lower() in ("gzip", "x-gzip", "br", "deflate", "zstd"):
            raise RemoteError("the server compresses it, although it was asked not to")
        return
    body = await read_up_to(answer, _ERROR_BYTES)
    code = re.search(rb"<Code>([A-Z][A-Za-z]{3,40})</Code>", body)
    phrase = code[1].decode() if code else next((one.phrase for one in HTTPStatus if one == answer.status), "")
    said = f"({answer.status} {phrase}".rstrip() + ")"
    if answer.status in _WORTH_ANOTHER_TRY or phrase == "RequestTimeout":
        raise PassingError(f"the server fails {said}")
    if answer.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        raise MissingError(f"the server has no such file {said}")
    if answer.status in (400, 401, 403) and re.search(rb"(?i)expired|not valid in the specified time", body):
        raise RefusedError(f"its signature or credentials have expired {said}")
    if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise RefusedError(
            f"the server refuses access {said}; credentials or a signature are missing, wrong or expired"
        )
    raise RemoteError(f"the server does not send it {said}")


def check_no_page(answer: Answer, start: bytes) -> None:
    """`start` is the first bytes of a file. Scripts send slides as HTML too, so the stated type proves nothing."""
    if _PAGE_START.match(start) and ("html" in answer.headers.get("content-type", "") or b"<html" in start.lower()):
        raise RefusedError("the server sends a web page in its place, such as a login page or a folder's index")


def extent(answer: Answer) -> tuple[Span | None, int | None]:
    """Which part of the file the answer says it holds, or `None` for all of it, and the file's size."""
    if answer.status == HTTPStatus.OK and "content-range" not in answer.headers:
        length = answer.headers.get("content-length", "")
        return None, int(length) if length.isdecimal() else None
    if not (found := _CONTENT_RANGE.fullmatch(answer.headers.get("content-range", "").strip())):
        raise PassingError("the server's answer does not say which bytes it holds")
    return (int(found[1]), int(found[2]) + 1), int(found[3])


def tag(answer: Answer) -> str:
    stated = (answer.headers.get(name, "") for name in ("etag", "x-goog-generation", "last-modified"))
    return next(filter(None, stated), "").removeprefix("W/").strip('"')


def in_own_words(error: Exception) -> RemoteError:
    """A library's error, of which only the kind is used."""
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return RemoteError("the server's certificate is not trusted; set SSL_CERT_FILE, or for S3 AWS_CA_BUNDLE")
    if kinds & _BAD_URL:
        return RemoteError("the URL is not valid")
    if "TooManyRedirects" in kinds:
        return RemoteError("the server redirects in a circle, as it may for a login")
    if any(map(_BAD_CREDENTIALS.search, kinds)):
        return RemoteError(f"the credentials cannot be used ({type(error).__name__})")
    # As s3fs and gcsfs say it of a listing.
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden") or vars(error).get("code") == 401:
        return RefusedError("the server refuses access; credentials are missing, wrong or expired")
    if isinstance(error, FileNotFoundError):
        return MissingError("the server has no such bucket (404 Not Found)")
    if isinstance(error, TimeoutError):
        return SilenceError("the server does not answer in time")
    if any(isinstance(cause, socket.gaierror) for cause in causes):
        return SilenceError("the server's name is unknown")
    for cause in causes:
        if isinstance(cause, OSError) and cause.errno in (errno.ECONNREFUSED, errno.ENETUNREACH, errno.EHOSTUNREACH):
            return SilenceError(f"the server cannot be reached ({os.strerror(cause.errno)})")
    return PassingError(f"the connection breaks off ({type(error).__name__})")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

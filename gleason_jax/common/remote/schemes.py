"""One GET and one listing for each kind of URL, on fsspec's file systems and so with their settings and credentials.

Their own `cat_file` drops the status and the headers, which alone show that an answer is the part that was asked for.
"""

import asyncio
import base64
import functools
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, unquote_to_bytes

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

from gleason_jax.common.extras import needing_extra
from gleason_jax.common.locations import Url
from gleason_jax.common.remote.versions import RemoteError

# To one server or bucket.
REQUESTS_AT_ONCE = 32


class Answer(NamedTuple):
    status: int
    # By names in lower case.
    headers: Mapping[str, str]
    # Gives up to so many bytes of the body, and none at its end.
    read: Callable[[int], Awaitable[bytes]]


def load_library(url: Url) -> None:
    """Raises `UsageError` if the scheme's extra is missing. Loading on the event loop would stall requests."""
    if url.scheme == "s3":
        with needing_extra("s3", "Reading from s3://"):
            import s3fs  # noqa: F401
    elif url.scheme == "gs":
        with needing_extra("gs", "Reading from gs://"):
            import gcsfs  # noqa: F401
    elif not url.is_web:
        raise RemoteError(f"{url.scheme}:// is none of s3://, gs://, https:// and http://")


def get(url: Url, byte_range: str | None) -> AbstractAsyncContextManager[Answer]:
    """`byte_range` is a Range header's value."""
    return {"s3": _get_s3, "gs": _get_gs}.get(url.scheme, _get_web)(url, byte_range)


async def list_files(url: Url) -> list[str]:
    """The paths, from a slash, of all objects below a bucket's folder."""
    system = await _s3(url.login) if url.scheme == "s3" else await asyncio.to_thread(_gs)
    folder = f"{url.host}{url.path.rstrip('/')}/"
    system.invalidate_cache()
    return [name.removeprefix(url.host) for name in await system._find(folder) if name.startswith(folder)]


def _get_web(url: Url, byte_range: str | None) -> AbstractAsyncContextManager[Answer]:
    login = {"Authorization": f"Basic {base64.b64encode(unquote_to_bytes(url.login)).decode()}"} if url.login else {}
    # A signature holds for the very escapes that it was made with, so only what cannot be sent is changed.
    address = re.sub(r"[^!-~]|[\"<>]", lambda found: quote(found[0], errors="surrogateescape"), url.address)
    return _get_http(address, byte_range, login)


@asynccontextmanager
async def _get_gs(url: Url, byte_range: str | None) -> AsyncIterator[Answer]:
    headers: dict[str, str] = {}
    # Finding credentials and renewing them both block.
    system = await asyncio.to_thread(_gs)
    await asyncio.to_thread(system.credentials.apply, headers)
    generation = "".join(f"&generation={quote(one)}" for one in parse_qs(url.query).get("generation", [])[:1])
    # gcsfs would take what follows a # in a name for a generation.
    address = system.url(f"{url.host}/-").replace("/o/-?", f"/o/{quote(url.path[1:], safe='')}?") + generation
    async with _get_http(address, byte_range, headers) as answer:
        yield answer


@asynccontextmanager
async def _get_http(address: str, byte_range: str | None, credentials: dict[str, str]) -> AsyncIterator[Answer]:
    system, target = _http(), yarl.URL(address, encoded=True)

    # Added last, since aiohttp refuses such a header beside a login from .netrc. No redirect takes them elsewhere.
    async def authorize(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if request.url.origin() == target.origin():
            request.headers.update(credentials)
        return await send(request)

    headers = {**system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    headers |= {"Range": byte_range} if byte_range else {}
    async with (await system.set_session()).get(target, headers=headers, middlewares=(authorize,)) as response:
        named = {name.lower(): value for name, value in response.headers.items()}
        yield Answer(response.status, named, response.content.read)


@asynccontextmanager
async def _get_s3(url: Url, byte_range: str | None) -> AsyncIterator[Answer]:
    from botocore.exceptions import ClientError

    system = await _s3(url.login)
    asked = {"Bucket": url.host, "Key": url.path[1:], **system.req_kw} | ({"Range": byte_range} if byte_range else {})
    if named := parse_qs(url.query).get("versionId"):
        asked["VersionId"] = named[0]
    try:
        found = await (await system.get_s3(url.host)).get_object(**asked)
    except ClientError as error:
        found, body = error.response, asyncio.StreamReader()
        body.feed_data("<Code>{Code}</Code>{Message}".format_map({"Code": "", "Message": ""} | found["Error"]).encode())
        body.feed_eof()
    else:
        body = found["Body"]
    try:
        yield Answer(found["ResponseMetadata"]["HTTPStatusCode"], found["ResponseMetadata"]["HTTPHeaders"], body.read)
    finally:
        if "Body" in found:
            found["Body"].close()


@functools.cache
def _http() -> HTTPFileSystem:
    async def client(**options: Any) -> aiohttp.ClientSession:
        # `trust_env` is for proxies and .netrc. The caller keeps the time.
        own = {"trust_env": True, "auto_decompress": False, "requote_redirect_url": False}
        return aiohttp.ClientSession(**{**own, "timeout": aiohttp.ClientTimeout(), **options})

    return HTTPFileSystem(get_client=client, skip_instance_cache=True)


@functools.cache
def _gs() -> Any:
    from gcsfs.core import GCSFileSystem

    return GCSFileSystem(skip_instance_cache=True)


_s3_systems: dict[tuple, "asyncio.Future[Any]"] = {}


def forget_connections() -> None:
    _http.cache_clear()
    _gs.cache_clear()
    _s3_systems.clear()


async def _s3(login: str) -> Any:
    """One for all requests, until the settings change, as they do when a notebook's user sets keys after an error."""
    key = login, *sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    if key not in _s3_systems or (_s3_systems[key].done() and _s3_systems[key].exception()):
        _s3_systems[key] = asyncio.ensure_future(_connect_s3(login))
    return await asyncio.shield(_s3_systems[key])


async def _connect_s3(login: str) -> Any:
    from s3fs import S3FileSystem

    key, _, secret = map(unquote, login.partition(":"))
    options = {"key": key, "secret": secret} if login else {}
    # The caller retries.
    config = {"max_pool_connections": REQUESTS_AT_ONCE, "retries": {"total_max_attempts": 1}}
    system = S3FileSystem(skip_instance_cache=True, **options)
    system.config_kwargs = config | system.config_kwargs
    await system.set_session()
    if not (system.anon or system.key or await system.session.get_credentials()):
        # A public bucket needs none.
        system = S3FileSystem(anon=True, config_kwargs=system.config_kwargs, skip_instance_cache=True)
        await system.set_session()
    return system

"""Servers on loopback for slides by URL, which can be slow and faulty. The tests use them too."""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

BUCKET = "slides"


@dataclass(frozen=True)
class Request:
    # With its query.
    target: str
    # By names in lower case.
    headers: Mapping[str, str]
    method: str = "GET"


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    # The connection is closed after so many bytes of the body.
    cut_at: int | None = None


# `None` closes the connection without an answer.
Application = Callable[[Request], Response | None]


def settings(s3_address: str = "http://127.0.0.1:9", gs_address: str = "http://127.0.0.1:9") -> dict[str, str]:
    """The environment in which no library asks a real cloud, a metadata service or a proxy."""
    return {
        "AWS_ENDPOINT_URL": s3_address,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "STORAGE_EMULATOR_HOST": gs_address,
        "FSSPEC_GS_TOKEN": "anon",
        "NO_GCE_CHECK": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def files(folder: Path) -> Application:
    """A web server's way with static files."""

    def answer(request: Request) -> Response:
        path = folder / unquote(urlsplit(request.target).path).lstrip("/")
        if not path.is_file():
            return Response(404)
        with path.open("rb") as file:
            stat = os.fstat(file.fileno())
            size = stat.st_size
            headers = {"ETag": f'"{stat.st_mtime_ns}-{size}"', "Last-Modified": formatdate(stat.st_mtime, usegmt=True)}
            if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))):
                return Response(200, file.read(), headers)
            start, stop = int(asked[1]), min(int(asked[2]) + 1, size)
            if start >= size:
                return Response(416)
            file.seek(start)
            return Response(
                206, file.read(stop - start), headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}
            )

    return answer


class S3:
    """moto's S3 with one bucket. It checks no signature."""

    def __init__(self) -> None:
        from moto.moto_server.werkzeug_app import create_backend_app

        self._app = create_backend_app("s3")
        self._app.test_client().put(f"/{BUCKET}")

    def put(self, key: str, content: bytes) -> None:
        headers = {"x-amz-acl": "public-read", "Authorization": "AWS dummy:dummy"}
        self._app.test_client().put(f"/{BUCKET}/{quote(key)}", data=content, headers=headers)

    def __call__(self, request: Request) -> Response:
        found = self._app.test_client().open(request.target, method=request.method, headers=dict(request.headers))
        return Response(found.status_code, found.data, dict(found.headers))


def delayed(application: Application, seconds: float) -> Application:
    def answer(request: Request) -> Response | None:
        time.sleep(seconds)
        return application(request)

    return answer


def dropping(application: Application, share: float) -> Application:
    """That share of the requests gets no answer, half of one, or a 503."""
    chance = random.Random(0)

    def answer(request: Request) -> Response | None:
        response, fate = application(request), chance.random() / share
        if response is None or fate >= 1:
            return response
        cut = Response(response.status, response.body, response.headers, cut_at=len(response.body) // 2)
        return (None, cut, Response(503))[int(3 * fate)]

    return answer


class Server(ThreadingHTTPServer):
    """Counts what it sends. Its `application` can be changed while it runs."""

    request_queue_size = 128

    def __init__(self, application: Application) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.application, self.address = application, f"http://127.0.0.1:{self.server_port}"
        # Each request with the bytes of its answer.
        self.log: list[tuple[Request, int]] = []

    @property
    def sent_bytes(self) -> int:
        return sum(count for _, count in self.log)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Server

    def handle(self) -> None:
        # A client hangs up on an answer that it has no use for.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, self.command)
        response = self.server.application(request)
        self.server.log.append((request, len(response.body[: response.cut_at]) if response else 0))
        self.close_connection = response is None or response.cut_at is not None
        if response:
            self.send_response_only(response.status)
            for name, value in {"Content-Length": str(len(response.body)), **response.headers}.items():
                if value:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body[: response.cut_at])

    do_HEAD = do_GET


@contextmanager
def serving(application: Application) -> Iterator[Server]:
    with Server(application) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""Checks on every request, before its body is read, and headers on every response."""

from collections.abc import Awaitable, Callable, Collection

from fastapi import Request, Response
from fastapi.responses import JSONResponse

MAX_UPLOAD_BYTES = 30_000_000
MAX_JSON_BYTES = 64_000
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def guard(hosts: Collection[str]) -> Callable[..., Awaitable[Response]]:
    """Middleware that refuses other sites, host names outside `hosts` and large bodies, and forbids caching."""

    async def guarded(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if refusal := _refusal(request, hosts):
            return JSONResponse({"detail": refusal[1]}, refusal[0], _HEADERS)
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    return guarded


def _refusal(request: Request, hosts: Collection[str]) -> tuple[int, str] | None:
    headers, host = request.headers, request.headers.get("host", "").lower()
    # Another site can point its own name at this machine.
    if (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]) not in hosts:
        return 400, "This server does not answer to that host name. Start it with --allow-host NAME."
    # Cookies are sent from other ports of the same host too, so SameSite is not enough.
    is_foreign = headers.get("origin", f"//{host}").partition("//")[2].lower() != host
    if request.method not in ("GET", "HEAD") and (
        is_foreign or headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    ):
        return 403, "Requests from other sites are refused."
    if "transfer-encoding" in headers:
        return 411, "A request's body must state its length."
    limit = MAX_UPLOAD_BYTES if request.scope["path"].endswith("/patches") else MAX_JSON_BYTES
    if int(headers.get("content-length", 0)) > limit:
        return 413, f"The request is larger than the limit of {limit:,} bytes."
    return None

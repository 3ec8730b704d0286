"""Checks on every request, before its body is read, and headers on every response."""

from collections.abc import Collection, Mapping

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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


class Guard:
    """Middleware that refuses other sites, host names outside `hosts` and large bodies, and forbids caching.

    `body_limits` has the bytes allowed for paths with certain endings. All others take `MAX_JSON_BYTES`.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str], body_limits: Mapping[str, int]) -> None:
        self._app, self._hosts, self._body_limits = app, {host.lower() for host in hosts}, body_limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = scope["type"] == "http" and _refusal(Request(scope), self._hosts, self._body_limits)
        app = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)


def _refusal(request: Request, hosts: Collection[str], body_limits: Mapping[str, int]) -> tuple[int, str] | None:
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
    limit = next((most for end, most in body_limits.items() if request.scope["path"].endswith(end)), MAX_JSON_BYTES)
    if int(headers.get("content-length", 0)) > limit:
        return 413, f"The request is larger than the limit of {limit:,} bytes."
    return None

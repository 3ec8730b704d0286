"""Signing in and out over HTTP, and telling whose request this is."""

from typing import Annotated, Protocol
from urllib.parse import unquote

from fastapi import Depends, FastAPI, Header, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from gleason_jax.web import accounts
from gleason_jax.web.errors import Refusal

COOKIE = "gleason_session"

PageUser = Annotated[
    str | None, Header(alias="Page-User", description="The percent-encoded name of the user whom the page shows.")
]


class Gate(Protocol):
    """A way of telling who may come in. A session is known by its token."""

    @property
    def refusal(self) -> str:
        """What to say when `sign_in` gives no token."""

    def sign_in(self, name: str, password: str) -> str | None: ...

    def user_of(self, token: str) -> accounts.User | None: ...

    def sign_out(self, token: str) -> None: ...


class Credentials(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(max_length=accounts.MAX_NAME)
    password: str = Field(max_length=accounts.MAX_PASSWORD)


def _token(request: Request) -> str:
    return request.cookies.get(request.app.state.cookie, "")


def signed_in_user(request: Request, page_user: PageUser = None) -> accounts.User:
    if not (user := request.app.state.gate.user_of(_token(request))):
        raise Refusal(401, "Sign in first.")
    # A browser's tabs share one cookie, so the cookie does not tell whose page is asking.
    if page_user is not None and unquote(page_user) != user.name:
        raise Refusal(401, "This page belongs to another user. Sign in again.")
    is_from_browser = "sec-fetch-site" in request.headers
    if page_user is None and is_from_browser and request.method != "GET":
        raise Refusal(403, "This page does not say whose it is. Copy what you typed, and load it again.")
    return user


SignedIn = Annotated[accounts.User, Depends(signed_in_user)]


def add_sessions(app: FastAPI, gate: Gate, cookie: str = COOKIE) -> None:
    """Adds the routes that sign in and out, and lets other routes take a `SignedIn` user.

    A browser keeps one cookie of a name for all ports of a host, so servers that run side by side need their own.
    """
    app.state.gate, app.state.cookie = gate, cookie

    @app.post("/api/session", status_code=204)
    def sign_in(credentials: Credentials, request: Request, response: Response) -> None:
        """Sets the session's cookie, which all other routes need, and ends the session whose cookie it replaces."""
        if not (token := gate.sign_in(credentials.name, credentials.password)):
            raise Refusal(401, gate.refusal)
        gate.sign_out(_token(request))
        is_secure = request.url.scheme == "https"
        response.set_cookie(cookie, token, accounts.SESSION_SECONDS, httponly=True, samesite="strict", secure=is_secure)

    @app.delete("/api/session", status_code=204)
    def sign_out(_user: SignedIn, request: Request, response: Response) -> None:
        gate.sign_out(_token(request))
        response.delete_cookie(cookie)

"""Signing in and out over HTTP, and telling whose request this is."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Cookie, Depends, FastAPI, Header, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from gleason_jax.web import accounts
from gleason_jax.web.database import AccountDatabase
from gleason_jax.web.errors import Refusal

COOKIE = "gleason_session"

Token = Annotated[str, Cookie(alias=COOKIE, include_in_schema=False)]
PageUser = Annotated[
    str | None, Header(alias="Page-User", description="The percent-encoded name of the user whom the page shows.")
]


class Credentials(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(max_length=accounts.MAX_NAME)
    password: str = Field(max_length=accounts.MAX_PASSWORD)


def _signed_in_user(request: Request, token: Token = "", page_user: PageUser = None) -> accounts.User:
    if not (user := accounts.user_of(request.app.state.database, token)):
        raise Refusal(401, "Sign in first.")
    # A browser's tabs share one cookie, so the cookie does not tell whose page is asking.
    if page_user is not None and unquote(page_user) != user.name:
        raise Refusal(401, "This page belongs to another user. Sign in again.")
    is_from_browser = "sec-fetch-site" in request.headers
    if page_user is None and is_from_browser and request.method != "GET":
        raise Refusal(403, "This page does not say whose it is. Copy what you typed, and load it again.")
    return user


SignedIn = Annotated[accounts.User, Depends(_signed_in_user)]


def add_sessions(app: FastAPI, database: AccountDatabase) -> None:
    """Adds the routes that sign in and out, and lets other routes take a `SignedIn` user."""
    app.state.database = database

    @app.post("/api/session", status_code=204)
    def sign_in(credentials: Credentials, request: Request, response: Response, earlier: Token = "") -> None:
        """Sets the session's cookie, which all other routes need, and ends the session whose cookie it replaces."""
        if not (token := accounts.sign_in(database, credentials.name, credentials.password)):
            raise Refusal(401, "The name or the password is wrong.")
        accounts.sign_out(database, earlier)
        is_secure = request.url.scheme == "https"
        response.set_cookie(COOKIE, token, accounts.SESSION_SECONDS, httponly=True, samesite="strict", secure=is_secure)

    @app.delete("/api/session", status_code=204)
    def sign_out(_user: SignedIn, response: Response, token: Token = "") -> None:
        accounts.sign_out(database, token)
        response.delete_cookie(COOKIE)

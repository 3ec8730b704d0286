"""Signing in without an account, with a secret that the server prints when it starts."""

import secrets
import time

from gleason_jax.web.accounts import SESSION_SECONDS, User, checked_name


class SecretLink:
    """Whoever has the secret signs in under the name that they give. Nothing is stored, so both end with the server."""

    refusal = "This link is not the server's. It prints a new one each time that it starts."

    def __init__(self) -> None:
        self.secret = secrets.token_urlsafe(24)
        self._users: dict[str, User] = {}

    def sign_in(self, name: str, password: str) -> str | None:
        if not secrets.compare_digest(password.encode(errors="replace"), self.secret.encode()):
            return None
        token = secrets.token_urlsafe(32)
        self._users[token] = User(0, checked_name(name), time.time() + SESSION_SECONDS)
        return token

    def user_of(self, token: str) -> User | None:
        user = self._users.get(token)
        return user if user and user.session_ends > time.time() else None

    def sign_out(self, token: str) -> None:
        self._users.pop(token, None)

"""Users, their passwords and their sessions."""

import functools
import hashlib
import secrets
import threading
import time
from dataclasses import dataclass

import argon2

from gleason_jax.common.errors import UsageError
from gleason_jax.tables import name_key
from gleason_jax.web.database import AccountDatabase

SESSION_SECONDS = 8 * 3600
MIN_PASSWORD, MAX_PASSWORD, MAX_NAME = 10, 256, 100
FREE_ATTEMPTS = 5

# After the free attempts each failure doubles the wait, up to the longest. A quiet day forgets them.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS, _FORGET_SECONDS = 30, 900, 86_400
_hasher = argon2.PasswordHasher()
# Each check takes 64 MB.
_checking = threading.Semaphore(2)


class TooManyAttempts(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = int(seconds) + 1
        super().__init__(f"Too many wrong passwords. Try again in {self.seconds} seconds.")


@dataclass(frozen=True)
class User:
    id: int
    name: str
    # In seconds since 1970.
    session_ends: float


@dataclass(frozen=True)
class Accounts:
    """Lets in those who have an account in the database."""

    database: AccountDatabase
    refusal = "The name or the password is wrong."

    def sign_in(self, name: str, password: str) -> str | None:
        return sign_in(self.database, name, password)

    def user_of(self, token: str) -> User | None:
        return user_of(self.database, token)

    def sign_out(self, token: str) -> None:
        sign_out(self.database, token)


def checked_name(name: str) -> str:
    if not (name := name.strip()) or len(name) > MAX_NAME or not name.isprintable():
        raise UsageError(f"A name has 1 to {MAX_NAME} printable characters.")
    return name


def set_account(database: AccountDatabase, name: str, password: str | None, experience: str | None = None) -> None:
    """Makes or changes an account, and ends its sessions. Without a password it is disabled, and its work stays."""
    name = checked_name(name)
    if password is not None and not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise UsageError(f"A password has {MIN_PASSWORD} to {MAX_PASSWORD} characters.")
    hashed = password and _hasher.hash(password)
    with database.transaction() as connection:
        if password and not connection.execute("SELECT 1 FROM users WHERE name = ?", (name,)).fetchone():
            for (other,) in connection.execute("SELECT name FROM users"):
                if name_key(other) == name_key(name):
                    raise UsageError(f"There is an account named {other}. A reader study would take the two for one.")
            connection.execute("INSERT INTO users (name, experience) VALUES (?, '')", (name,))
        change = "UPDATE users SET password_hash = ?, experience = coalesce(?, experience) WHERE name = ?"
        if not connection.execute(change, (hashed, experience, name)).rowcount:
            raise UsageError(f"There is no account named {name}.")
        connection.execute("DELETE FROM sessions WHERE user_id IN (SELECT id FROM users WHERE name = ?)", (name,))
        connection.execute("DELETE FROM attempts WHERE name_hash = ?", (_digest(name.casefold()),))


def sign_in(database: AccountDatabase, name: str, password: str) -> str | None:
    """Starts a session and returns its token, or `None` if the name or the password is wrong.

    A name without an account gets the same answers, in the same time, as a wrong password.
    """
    name, now = name.strip(), time.time()
    # Hashed, since people type passwords into the name's field.
    key = _digest(name.casefold())
    with database.transaction() as connection:
        connection.execute("DELETE FROM attempts WHERE last < ?", (now - _FORGET_SECONDS,))
        failures, last = connection.execute(
            "SELECT failures, last FROM attempts WHERE name_hash = ?", (key,)
        ).fetchone() or (0, 0)
        wait = min(_FIRST_WAIT_SECONDS * 2.0 ** min(failures - FREE_ATTEMPTS, 20), _LONGEST_WAIT_SECONDS)
        if failures >= FREE_ATTEMPTS and now < last + wait:
            raise TooManyAttempts(last + wait - now)
        # Counted before it is checked, or many guesses at once would all be free.
        connection.execute("REPLACE INTO attempts VALUES (?, ?, ?)", (key, failures + 1, now))
        user = connection.execute("SELECT id, password_hash FROM users WHERE name = ?", (name,)).fetchone()
    with _checking:
        try:
            _hasher.verify(hashed := (user and user["password_hash"]) or _no_ones_hash(), password)
        except argon2.exceptions.VerificationError:
            return None
    token = secrets.token_urlsafe(32)
    with database.transaction() as connection:
        connection.execute("DELETE FROM attempts WHERE name_hash = ?", (key,))
        connection.execute("DELETE FROM sessions WHERE expires < ?", (now,))
        # Unless the password was changed meanwhile.
        start = "INSERT INTO sessions SELECT ?, id, ? FROM users WHERE id = ? AND password_hash = ?"
        return (
            token
            if connection.execute(start, (_digest(token), now + SESSION_SECONDS, user["id"], hashed)).rowcount
            else None
        )


def user_of(database: AccountDatabase, token: str) -> User | None:
    """The user whose session has this token, unless it has ended."""
    with database.transaction(writes=False) as connection:
        query = "SELECT id, name, expires FROM users JOIN sessions ON user_id = id WHERE token_hash = ? AND expires > ?"
        found = connection.execute(query, (_digest(token), time.time())).fetchone()
    return User(*found) if found else None


def sign_out(database: AccountDatabase, token: str) -> None:
    with database.transaction() as connection:
        connection.execute("DELETE FROM sessions WHERE token_hash = ?", (_digest(token),))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _no_ones_hash() -> str:
    return _hasher.hash(secrets.token_bytes(32))

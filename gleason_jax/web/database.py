"""A server's SQLite file, with its accounts. Whatever a request has been told is saved is on disk."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gleason_jax.common.errors import UsageError

_ACCOUNT_TABLES = """
CREATE TABLE IF NOT EXISTS users (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE COLLATE NOCASE, experience TEXT NOT NULL,
    password_hash TEXT  -- NULL once the account is disabled
);
CREATE TABLE IF NOT EXISTS sessions (
    token_hash TEXT PRIMARY KEY, user_id INTEGER NOT NULL REFERENCES users, expires REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS attempts (name_hash TEXT PRIMARY KEY, failures INTEGER NOT NULL, last REAL NOT NULL);
"""


@dataclass(frozen=True)
class Schema:
    """What one server keeps beside the accounts."""

    # For messages, such as "the assistant".
    owner: str
    application_id: int
    version: int
    tables: str
    # By each earlier version: what brings a file to the next one.
    upgrades: Mapping[int, Callable[[sqlite3.Connection], None]]

    @property
    def script(self) -> str:
        """The SQL that sets up an empty file."""
        marks = f"PRAGMA application_id = {self.application_id}; PRAGMA user_version = {self.version};"
        return f"BEGIN IMMEDIATE; {_ACCOUNT_TABLES} {self.tables} {marks} COMMIT;"


class AccountDatabase:
    """A file of accounts and a schema's tables. One of an earlier format is upgraded as it is opened."""

    def __init__(self, path: Path, schema: Schema, create: bool = False) -> None:
        self.path = path.absolute()
        if not (create or path.exists()):
            raise UsageError(f"There is no database at {path}. Make an account first: gleason-jax account NAME")
        # Only its owner may read it. SQLite gives its journal the same mode.
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        try:
            with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
                if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                    connection.executescript(f"PRAGMA journal_mode = WAL; {schema.script}")
                (kind,), (version,) = (
                    connection.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
                )
        except sqlite3.DatabaseError as error:
            raise UsageError(f"{path} cannot be used as {schema.owner}'s database: {error}.") from error
        if kind != schema.application_id:
            raise UsageError(f"{path} is another program's database.")
        if version > schema.version:
            raise UsageError(f"{path} has format version {version}. Upgrade gleason-jax to open it.")
        if version < schema.version:
            with self.transaction() as connection:
                # Another process may have just done it.
                for older in range(connection.execute("PRAGMA user_version").fetchone()[0], schema.version):
                    schema.upgrades[older](connection)
                connection.execute(f"PRAGMA user_version = {schema.version}")
        # Without one connection that stays open, every request would fold the journal into the file as it ends.
        self._held = sqlite3.connect(path, check_same_thread=False)
        self._held.execute("SELECT 1 FROM users").fetchall()

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            with connection:
                yield connection

    def close(self) -> None:
        self._held.close()

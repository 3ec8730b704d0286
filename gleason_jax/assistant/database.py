"""The assistant's SQLite file. Whatever a request has been told is saved is on disk."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from gleason_jax.assistant.case_call import mean_prediction
from gleason_jax.common.errors import UsageError

FORMAT_VERSION = 2

_APPLICATION_ID = int.from_bytes(b"GLSN")
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS users (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE COLLATE NOCASE, experience TEXT NOT NULL,
    password_hash TEXT  -- NULL once the account is disabled
);
CREATE TABLE IF NOT EXISTS sessions (
    token_hash TEXT PRIMARY KEY, user_id INTEGER NOT NULL REFERENCES users, expires REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS attempts (name_hash TEXT PRIMARY KEY, failures INTEGER NOT NULL, last REAL NOT NULL);
CREATE TABLE IF NOT EXISTS cases (
    id INTEGER PRIMARY KEY AUTOINCREMENT, user_id INTEGER NOT NULL REFERENCES users,
    name TEXT NOT NULL COLLATE NOCASE, created REAL NOT NULL, model TEXT NOT NULL, classes TEXT NOT NULL,
    is_blind INTEGER NOT NULL, first_diagnosis TEXT, feedback TEXT, prediction TEXT,
    UNIQUE (user_id, name)
);
CREATE TABLE IF NOT EXISTS patches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, case_id INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE,
    mpp REAL NOT NULL, result TEXT NOT NULL, image BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS patches_by_case ON patches (case_id);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    """The file of accounts and cases. One of an earlier format is upgraded as it is opened."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path.absolute()
        if not (create or path.exists()):
            raise UsageError(f"There is no database at {path}. Make an account first: gleason-jax account NAME")
        # Only its owner may read it. SQLite gives its journal the same mode.
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        try:
            with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
                if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                    connection.executescript(f"PRAGMA journal_mode = WAL; {_TABLES}")
                (kind,), (version,) = (
                    connection.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
                )
        except sqlite3.DatabaseError as error:
            raise UsageError(f"{path} cannot be used as the assistant's database: {error}.") from error
        if kind != _APPLICATION_ID:
            raise UsageError(f"{path} is another program's database.")
        if version > FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}. Upgrade gleason-jax to open it.")
        if version == 1:
            with self.transaction() as connection:
                _upgrade_version_1(connection)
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


def patch_probabilities(connection: sqlite3.Connection, case_id: int) -> list[dict[str, float]]:
    """The stored probabilities of each of a case's patches, oldest first."""
    results = connection.execute("SELECT result FROM patches WHERE case_id = ? ORDER BY id", (case_id,))
    return [json.loads(result)["probabilities"] for (result,) in results]


def _upgrade_version_1(connection: sqlite3.Connection) -> None:
    """Version 1 stored no prediction for a case. Its readers saw the mean over all patches, so that is stored."""
    if connection.execute("PRAGMA user_version").fetchone()[0] != 1:
        return  # Another process has just done it.
    connection.execute("ALTER TABLE cases ADD COLUMN prediction TEXT")
    for (case_id,) in connection.execute("SELECT DISTINCT case_id FROM patches").fetchall():
        shown = mean_prediction(patch_probabilities(connection, case_id))
        connection.execute("UPDATE cases SET prediction = ? WHERE id = ?", (json.dumps(asdict(shown)), case_id))
    connection.execute("PRAGMA user_version = 2")

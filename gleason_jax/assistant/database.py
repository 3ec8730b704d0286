"""The assistant's SQLite file: its tables, and how those of earlier releases are upgraded."""

import json
import sqlite3
from dataclasses import asdict
from pathlib import Path

from gleason_jax.assistant.case_call import mean_prediction
from gleason_jax.web.database import AccountDatabase, Schema

FORMAT_VERSION = 3

_APPLICATION_ID = int.from_bytes(b"GLSN")
# A patch without a result awaits its pixel size, and its `mpp` is what its file states, if anything.
_PATCHES = """CREATE TABLE IF NOT EXISTS patches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, case_id INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE,
    file_name TEXT NOT NULL DEFAULT '', digest BLOB, mpp REAL, result TEXT, image BLOB NOT NULL
)"""
_PATCHES_BY_CASE = "CREATE INDEX IF NOT EXISTS patches_by_case ON patches (case_id)"
_TABLES = f"""
CREATE TABLE IF NOT EXISTS cases (
    id INTEGER PRIMARY KEY AUTOINCREMENT, user_id INTEGER NOT NULL REFERENCES users,
    name TEXT NOT NULL COLLATE NOCASE, created REAL NOT NULL, model TEXT NOT NULL, classes TEXT NOT NULL,
    is_blind INTEGER NOT NULL, first_diagnosis TEXT, feedback TEXT, prediction TEXT, first_saved REAL,
    UNIQUE (user_id, name)
);
{_PATCHES};
{_PATCHES_BY_CASE};
"""


class Database(AccountDatabase):
    """The file of accounts and cases."""

    def __init__(self, path: Path, create: bool = False) -> None:
        upgrades = {1: _upgrade_version_1, 2: _upgrade_version_2}
        super().__init__(path, Schema("the assistant", _APPLICATION_ID, FORMAT_VERSION, _TABLES, upgrades), create)

    def count_accounts(self) -> int:
        """Those that can sign in."""
        with self.transaction(writes=False) as connection:
            return connection.execute("SELECT count(password_hash) FROM users").fetchone()[0]


def patch_probabilities(connection: sqlite3.Connection, case_id: int) -> list[dict[str, float]]:
    """The stored probabilities of each of a case's analyzed patches, oldest first."""
    query = (
        "SELECT json_extract(result, '$.probabilities') FROM patches WHERE case_id = ? AND result NOTNULL ORDER BY id"
    )
    return [json.loads(probabilities) for (probabilities,) in connection.execute(query, (case_id,))]


def _upgrade_version_1(connection: sqlite3.Connection) -> None:
    """Version 1 stored no prediction for a case. Its readers saw the mean over all patches, so that is stored."""
    connection.execute("ALTER TABLE cases ADD COLUMN prediction TEXT")
    for (case_id,) in connection.execute("SELECT DISTINCT case_id FROM patches").fetchall():
        shown = mean_prediction(patch_probabilities(connection, case_id))
        connection.execute("UPDATE cases SET prediction = ? WHERE id = ?", (json.dumps(asdict(shown)), case_id))


def _upgrade_version_2(connection: sqlite3.Connection) -> None:
    """Version 2 kept no waiting patches, no names of files and no time of a first diagnosis."""
    for statement in (
        "ALTER TABLE cases ADD COLUMN first_saved REAL",
        # SQLite cannot take NOT NULL off a column.
        "ALTER TABLE patches RENAME TO old_patches",
        _PATCHES,
        # Or the id of a removed patch could come back.
        "INSERT INTO sqlite_sequence SELECT 'patches', seq FROM sqlite_sequence WHERE name = 'old_patches'",
        "INSERT INTO patches (id, case_id, mpp, result, image) SELECT id, case_id, mpp, result, image FROM old_patches",
        "DROP TABLE old_patches",
        _PATCHES_BY_CASE,
    ):
        connection.execute(statement)

"""The assistant's SQLite file: its tables, and how those of earlier releases are upgraded."""

import json
import sqlite3
from dataclasses import asdict
from pathlib import Path

from gleason_jax.assistant.case_call import mean_prediction
from gleason_jax.web.database import AccountDatabase, Schema

FORMAT_VERSION = 2

_APPLICATION_ID = int.from_bytes(b"GLSN")
_TABLES = """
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
"""


class Database(AccountDatabase):
    """The file of accounts and cases."""

    def __init__(self, path: Path, create: bool = False) -> None:
        schema = Schema("the assistant", _APPLICATION_ID, FORMAT_VERSION, _TABLES, {1: _upgrade_version_1})
        super().__init__(path, schema, create)


def patch_probabilities(connection: sqlite3.Connection, case_id: int) -> list[dict[str, float]]:
    """The stored probabilities of each of a case's patches, oldest first."""
    results = connection.execute("SELECT result FROM patches WHERE case_id = ? ORDER BY id", (case_id,))
    return [json.loads(result)["probabilities"] for (result,) in results]


def _upgrade_version_1(connection: sqlite3.Connection) -> None:
    """Version 1 stored no prediction for a case. Its readers saw the mean over all patches, so that is stored."""
    connection.execute("ALTER TABLE cases ADD COLUMN prediction TEXT")
    for (case_id,) in connection.execute("SELECT DISTINCT case_id FROM patches").fetchall():
        shown = mean_prediction(patch_probabilities(connection, case_id))
        connection.execute("UPDATE cases SET prediction = ? WHERE id = ?", (json.dumps(asdict(shown)), case_id))

"""Feedback as the table of reads that `gleason-jax reader-study` takes."""

import json
from datetime import datetime
from pathlib import Path

from gleason_jax.assistant.database import Database
from gleason_jax.tables import Row, columns, name_key, parse_rows, read_table, table_text

_COLUMNS = ("reader", "experience", "slide", "tumor_grade", "assisted", "truth", "diagnosis")


def feedback_table(
    database: Database, user_id: int | None = None, truths: Path | None = None
) -> tuple[list[str], list[dict]]:
    """The columns and rows of all users' reads, or of one user's. `truths` is a table of the cases' true diagnoses.

    A first diagnosis is an unassisted read, and a final one an assisted read.
    """
    known = _truths(truths) if truths else {}
    query = """SELECT cases.*, users.name AS reader, experience FROM cases JOIN users ON users.id = user_id
               WHERE coalesce(?, user_id) = user_id ORDER BY cases.id"""
    rows, probabilities = [], dict[str, None]()
    with database.transaction(writes=False) as connection:
        for case in connection.execute(query, (user_id,)):
            row = {
                "reader": case["reader"],
                "experience": case["experience"],
                "slide": case["name"],
                "model": case["model"],
            }
            probabilities |= dict.fromkeys(f"model_p_{name}" for name in json.loads(case["classes"]))
            if truth := known.get(name_key(case["name"])):
                row |= {"truth": truth["truth"], "tumor_grade": truth["tumor_grade"]}
            if case["first_diagnosis"]:
                rows.append(
                    row | {"assisted": 0, "diagnosis": case["first_diagnosis"], "date": _date(case["first_saved"])}
                )
            if feedback := case["feedback"] and json.loads(case["feedback"]):
                shown = feedback["prediction"]
                row |= {f"model_p_{name}": p for name, p in shown["probabilities"].items()}
                row |= {"model_call": shown["call"], "model_gleason_score": shown.get("gleason_score")}
                row |= {"agrees": "yes" if feedback["agrees"] else "no", "comment": feedback["comment"]}
                rows.append(row | {"assisted": 1, "diagnosis": feedback["diagnosis"], "date": _date(feedback["saved"])})
    return [*_COLUMNS, *probabilities, "agrees", "comment", "model", "model_call", "model_gleason_score", "date"], rows


def feedback_csv(names: list[str], rows: list[dict]) -> bytes:
    """UTF-8 with a byte-order mark, without which Excel garbles µ and accents."""
    return table_text(names, rows).encode("utf-8-sig", "backslashreplace")


def _date(seconds: float | None) -> str:
    """The server's local time, with its offset from UTC."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds") if seconds else ""


def _truths(table: Path) -> dict[str, Row]:
    known: dict[str, Row] = {}

    def add(row: Row) -> None:
        if not (name := row[row.column(columns.SLIDE)] or row.case):
            raise row.error("the case's name is missing. It belongs in a slide or case column.")
        if name_key(known.setdefault(name_key(name), row)["truth"]) != name_key(row["truth"]):
            raise row.error(f"{name} has another truth in an earlier row.")

    parse_rows(read_table(table, "truth"), add)
    return known

"""A run's folder. Each finished slide is a line of a journal, and `grades.csv` is made from that."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gleason_jax.errors import UsageError
from gleason_jax.runs.results import SlideResult
from gleason_jax.slides.formats import RESULTS_MARKER
from gleason_jax.tables import looks_like_formula, write_table
from gleason_jax.vocabulary import GRADES

FORMAT_VERSION = 1
_PERCENTAGES = ("tumor_pct", "gp3_pct", "gp4_pct", "gp5_pct")
COLUMNS = (
    *("slide", "status", "message", "grade"),
    *(f"p_{grade}" for grade in GRADES),
    *("tissue_mm2", *_PERCENTAGES, "rule_grade", "rule_score", "model", "context", "heatmap", "overlay"),
)


def slide_key(slide: Path) -> str:
    """A file name for the slide's outputs. The hash of its full path keeps namesakes apart."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", slide.stem).strip("-.")[:80] or "slide"
    return f"{readable}-{hashlib.sha256(os.fsencode(os.path.realpath(slide))).hexdigest()[:10]}"


class ResultStore:
    """Slides of earlier runs stay in the table; a slide graded again replaces its row."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.table = folder / "grades.csv"
        self._journal = folder / RESULTS_MARKER
        if self.table.exists() and not self._journal.exists():
            raise UsageError(f"{self.table} was not written by gleason-jax and would be lost. Choose another --out.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._journal.touch()
        except OSError as error:
            raise UsageError(f"Results cannot be written to {folder}: {error.strerror}.") from error
        self._entries()

    def add(self, result: SlideResult) -> None:
        self._append({"key": slide_key(Path(result.slide)), "result": asdict(result)})

    def add_run(self, description: Mapping[str, object]) -> None:
        self._append({"run": description})

    def write_table(self) -> None:
        latest = {entry["key"]: entry["result"] for entry in self._entries() if "key" in entry}
        write_table(self.table, COLUMNS, map(_row, latest.values()))

    def _append(self, entry: Mapping[str, object]) -> None:
        with self._journal.open("a+b") as file:
            # A killed run may have left half a line.
            file.seek(max(file.tell() - 1, 0))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + json.dumps({"format_version": FORMAT_VERSION, **entry}).encode() + b"\n")

    def _entries(self) -> list[dict[str, Any]]:
        entries = []
        for line in self._journal.read_bytes().splitlines():
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            if not isinstance(entry, dict) or entry.get("format_version") != FORMAT_VERSION:
                raise UsageError(f"{self._journal} is not from this release of gleason-jax. Choose another --out.")
            entries.append(entry)
        return entries


def _row(result: Mapping[str, Any]) -> dict[str, object]:
    row = {column: result[column] for column in COLUMNS if column in result}
    if looks_like_formula(row["slide"]):
        # Still the same path, which a leading apostrophe would not be.
        row["slide"] = f"./{row['slide']}"
    if result["tissue_mm2"] is not None:
        row["tissue_mm2"] = round(result["tissue_mm2"], 3)
    if grading := result["grading"]:
        row |= {column: grading[column] for column in ("grade", "rule_grade", "rule_score")}
        row |= {column: round(grading[column], 2) for column in _PERCENTAGES}
        row |= {f"p_{grade}": round(value, 6) for grade, value in grading["probabilities"].items()}
    return row

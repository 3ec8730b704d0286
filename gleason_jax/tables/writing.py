"""CSV files in which no text can run as a spreadsheet's formula."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gleason_jax.common.files import replacing


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(table_text(columns, rows), "utf-8", "backslashreplace", newline="")


def table_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """CSV with a header. Text that looks like a formula gets an apostrophe before it, in the header too."""
    writer = csv.DictWriter(text := io.StringIO(newline=""), columns)
    writer.writerow({column: _as_text(column) for column in columns})
    writer.writerows({column: _as_text(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def looks_like_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and looks_like_formula(value) else value

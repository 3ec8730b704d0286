"""Tables as people save them from spreadsheets, and tables that are safe to open in one."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gleason_jax.errors import UsageError
from gleason_jax.files import replacing

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx"})
CASE_COLUMNS = ("case", "case_id", "patient", "patient_id")
_DELIMITERS = ",;\t|"
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})


@dataclass(frozen=True)
class Row:
    """Text by lower-case column name. A column that the table lacks reads as empty."""

    table: Path
    line: int
    fields: Mapping[str, str]
    # Each column's header as the user wrote it.
    headers: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.fields.get(column, "")

    def optional(self, column: str) -> str | None:
        """`None` for an empty field, and for the ways people write one, such as NA."""
        return None if self[column].lower() in _MISSING else self[column]

    @property
    def case(self) -> str | None:
        return next(filter(None, map(self.optional, CASE_COLUMNS)), None)

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.table}, line {self.line}: {problem}")

    def number(self, column: str) -> float | None:
        """Takes a decimal point or comma, so it is not for numbers with thousands separators."""
        if (text := self.optional(column)) is None:
            return None
        text = text.removesuffix("%").rstrip() if column.endswith("_pct") else text
        if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text):
            raise self.error(f"{column} is '{text}', which is not a number.")
        return float(text.replace(",", "."))

    def path(self, column: str) -> Path:
        """Relative to the table. Windows' backslashes separate folders too."""
        if not self[column]:
            raise self.error(f"the {column} column is empty.")
        if "\0" in self[column]:
            raise self.error(f"{column} holds a NUL character, which no path can.")
        return self.table.parent / Path(self[column].replace("\\", "/")).expanduser()


def read_table(path: Path, *keys: str) -> list[Row]:
    """The rows below the first one that has a column named as one of `keys`. Blank rows are left out."""
    try:
        readings = _sheets(path) if path.suffix.lower() == ".xlsx" else _text_readings(path)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from error
    except Exception as error:  # A parser can fail in any way on a broken workbook.
        raise UsageError(f"{path} cannot be read as a table: {error}") from error
    # A title may be the key's own word, so the widest such row is the header.
    headers = [
        (sum(map(bool, cells)), -index, -number)
        for number, reading in enumerate(readings)
        for index, cells in enumerate(reading[:50])
        if set(keys) & set(map(column_name, cells))
    ]
    if not headers:
        raise UsageError(f"{path} has no column named {' or '.join(map(repr, keys))}.")
    _, index, number = max(headers)
    return _rows(path, readings[-number], -index)


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(table_text(columns, rows), "utf-8", "backslashreplace", newline="")


def table_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(newline=""), columns)
    writer.writeheader()
    writer.writerows({column: _as_text(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def looks_like_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and looks_like_formula(value) else value


def name_key(name: str) -> str:
    """Equal for two spellings of one case, reader or site that differ in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _rows(path: Path, lines: list[list[str]], header_index: int) -> list[Row]:
    header = [column_name(cell) for cell in lines[header_index]]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UsageError(f"{path} has two columns named '{repeated[0]}'.")
    written = {name: cell.strip() for name, cell in zip(header, lines[header_index], strict=True) if name}
    rows = []
    for line, cells in enumerate(lines[header_index + 1 :], start=header_index + 2):
        cells = [cell.strip() for cell in cells]
        row = Row(path, line, dict(zip(header, cells + [""] * len(header), strict=False)), written)
        if any(cells[len(header) :]):
            raise row.error("there are more fields than columns. Put quotes around text that holds the separator.")
        if any(cells) and {*map(column_name, cells), ""} != {*header, ""}:
            rows.append(row)
    return rows


def _text_readings(path: Path) -> list[list[list[str]]]:
    text = path.read_text(encoding="utf-8-sig")
    return [list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True)) for mark in _DELIMITERS]


def _sheets(path: Path) -> list[list[list[str]]]:
    import openpyxl

    with path.open("rb") as file:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return [
            [["" if v is None else str(v) for v in cells] for cells in sheet.values] for sheet in workbook.worksheets
        ]

"""One row of a table, and errors that name every bad row at once."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location, Url, locate
from gleason_jax.tables import columns
from gleason_jax.tables.values import MISSING, UNKNOWN, is_he, keyword

_FORMS: tuple[Literal["NFC", "NFD", "NFKC"], ...] = ("NFC", "NFD", "NFKC")

Parsed = TypeVar("Parsed")


class RowError(UsageError):
    """What is wrong with one row."""

    def __init__(self, place: str, line: int, problem: str) -> None:
        super().__init__(place, line, problem)
        self.place, self.line, self.problem = place, line, problem

    def __str__(self) -> str:
        return f"{self.place}, line {self.line}: {self.problem}"


@dataclass(frozen=True)
class Row:
    """Text by `column_name`. A column that the table lacks reads as empty."""

    table: Location
    # The table's path, with the sheet's name if the workbook has several.
    place: str
    line: int
    fields: Mapping[str, str]
    # Each column's header as the user wrote it.
    headers: Mapping[str, str]
    # The cells as they were typed, where `fields` has a URL without its secrets.
    links: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __getitem__(self, column: str) -> str:
        return self.fields.get(column, "")

    def column(self, names: Sequence[str]) -> str:
        """The first of a column's names that this table has, or else the first of all."""
        return next((name for name in names if name in self.fields), names[0])

    def has(self, names: Iterable[str]) -> bool:
        return any(name in self.fields for name in names)

    def optional(self, column: str) -> str | None:
        """`None` for an empty field, and for the ways people write one, such as NA."""
        return None if self[column].lower() in MISSING else self[column]

    def required(self, column: str) -> str:
        if not self[column]:
            raise self.error(f"the {column} column is empty.")
        return self[column]

    def error(self, problem: str) -> RowError:
        return RowError(self.place, self.line, problem)

    @property
    def case(self) -> str | None:
        return next(filter(None, map(self.optional, columns.CASE)), None)

    @property
    def stain(self) -> str | None:
        """As it was typed, once it is certain that `is_he` can tell."""
        text = self.optional(self.column(columns.STAIN))
        if text is None or UNKNOWN.fullmatch(keyword(text)):
            return None
        try:
            is_he(text)
        except ValueError as error:
            raise self.error(str(error)) from error
        return text

    def choice(self, column: str, spellings: Mapping[str, Parsed], allowed: str) -> Parsed:
        """What `spellings` gives for the field, in any letter case. `allowed` is for the error."""
        if (word := keyword(self[column])) not in spellings:
            raise self.error(f"{column} is '{self[column]}'; it must be {allowed}.")
        return spellings[word]

    def number(self, column: str) -> float | None:
        """Takes a decimal point or comma, so it is not for numbers with thousands separators."""
        if (text := self.optional(column)) is None:
            return None
        text = unicodedata.normalize("NFKC", text)
        text = text.removesuffix("%").rstrip() if column.endswith("_pct") else text
        if not re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", text):
            raise self.error(f"{column} is '{text}', which is not a number.")
        return float(text.replace(",", "."))

    def path(self, column: str) -> Location:
        """Relative to the table. Backslashes separate folders too, and accents match in either Unicode form."""
        typed = self.links.get(column) or self.required(column)
        if isinstance(location := locate(typed), Url):
            return location
        if isinstance(self.table, Url):
            return self.table.parent / typed.replace("\\", "/")
        if typed.lower().startswith("file://"):
            return location
        # A file's name may look like a link.
        if column in self.links and os.path.exists(self.table.parent / typed):
            return self.table.parent / typed
        # Path's own expanduser raises for a name such as ~1.svs.
        text = os.path.expanduser(self.required(column).replace("\\", "/"))  # noqa: PTH111
        if text.isascii():
            return self.table.parent / text
        forms = [self.table.parent / name for name in (text, *(unicodedata.normalize(f, text) for f in _FORMS))]
        return next(filter(os.path.exists, forms), forms[0])


def parse_rows(rows: Iterable[Row], parse: Callable[[Row], Parsed]) -> list[Parsed]:
    """What `parse` gives for each row. If it raises `Row.error` for any, one error lists them all."""
    parsed, errors = [], []
    for row in rows:
        try:
            parsed.append(parse(row))
        except RowError as error:
            errors.append(error)
    raise_together(errors)
    return parsed


def raise_together(errors: Sequence[RowError]) -> None:
    """Raises one error with a line for each problem, which names all the rows that have it."""
    lines: dict[tuple[str, str], list[str]] = defaultdict(list)
    for error in errors:
        lines[error.place, error.problem].append(str(error.line))
    if lines:
        raise UsageError(
            "\n".join(
                f"{place}, line{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {problem}"
                for (place, problem), numbers in lines.items()
            )
        )

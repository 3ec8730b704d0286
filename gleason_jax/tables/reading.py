"""Finding the table in a file: its header, and its rows without titles, totals and the like."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location, name_without_secrets, without_secrets
from gleason_jax.tables import columns, sheets
from gleason_jax.tables.columns import column_name
from gleason_jax.tables.rows import Row, RowError, raise_together
from gleason_jax.tables.sheets import Line
from gleason_jax.tables.values import DITTO, name_key

_HEADER_WITHIN_LINES = 50
_FILE_COLUMNS = frozenset((*columns.SLIDE, *columns.ANNOTATION, *columns.MASK))
_SUMMARY = re.compile(
    r"((grand |sub ?-?)?totals?|sum|summe|gesamt|count|mean|average)( \w+)?:?( ?\(?(n ?= ?)?\d+( \w+)?\)?)?"
)
_SPREADSHEET_ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))
_OPEN_QUOTE = 'a quote (") opens here and takes in what follows. Close or delete it. For a ditto mark, write the value.'
_SECOND_HEADER = "a second table starts here, with other columns. Give both the same columns."


class _Header(NamedTuple):
    """Of two candidates the greater is the header, since a title may hold a column's name too."""

    known_columns: int
    width: int
    # Negative, so that the first of equals wins.
    position: int


def read_table(path: Location, *keys: str) -> list[Row]:
    """The rows below the header that has one of `keys`. In a workbook, those of every visible sheet with one."""
    is_workbook = path.suffix.lower() in sheets.WORKBOOK_SUFFIXES
    return _workbook_rows(path, keys) if is_workbook else _text_rows(path, keys)


def _text_rows(path: Location, keys: Sequence[str]) -> list[Row]:
    text = sheets.read_text(path)
    headers = {
        mark: found for mark in sheets.DELIMITERS if (found := _find_header(sheets.text_lines(text, mark), keys))
    }
    if not headers:
        raise _no_header(path, keys)
    delimiter = max(headers, key=headers.__getitem__)
    lines = list(sheets.text_lines(text, delimiter))[-headers[delimiter].position :]
    raise_together([RowError(str(path), line.number, _OPEN_QUOTE) for line in _swallowing(lines, delimiter, keys)])
    return _rows(path, str(path), lines, keys)


def _workbook_rows(path: Location, keys: Sequence[str]) -> list[Row]:
    book = sheets.workbook_sheets(path)
    tables = [
        replace(sheet, lines=sheet.lines[-header.position :])
        for sheet in book
        if (header := _find_header(sheet.lines, keys))
    ]
    visible = [sheet for sheet in tables if not sheet.is_hidden]
    if not visible:
        raise _no_header(
            path, keys, f" The hidden sheet '{tables[0].name}' has one, but is not read." if tables else ""
        )
    rows: list[Row] = []
    for sheet in [sheet for sheet in visible if not _is_legend(sheet.lines, keys)] or visible:
        own = _rows(path, f"{path}, sheet '{sheet.name}'" if len(book) > 1 else str(path), sheet.lines, keys)
        if rows and own and (differing := (rows[0].fields.keys() ^ own[0].fields.keys()) & columns.KNOWN):
            raise UsageError(
                f"{rows[0].place} and sheet '{sheet.name}' both hold a table, but only one has a column named "
                f"{min(differing)}. Give them the same columns, or hide the sheet that is not to be read."
            )
        rows += own
    # Callers look at one row to see which columns there are.
    headers = {name: header for row in rows for name, header in row.headers.items()}
    return [replace(row, fields=dict.fromkeys(headers, "") | dict(row.fields), headers=headers) for row in rows]


def _no_header(path: Location, keys: Sequence[str], remark: str = "") -> UsageError:
    return UsageError(f"{path} has no column named {keys[0]!r}.{remark}")


def _find_header(lines: Iterable[Line], keys: Sequence[str]) -> _Header | None:
    candidates, top = [], list(itertools.islice(lines, _HEADER_WITHIN_LINES))
    for position, line in enumerate(top):
        if (names := {column_name(cell) for cell in line.cells if cell}) & set(keys):
            candidates.append(_Header(len(names & columns.KNOWN), len(names), -position))
    if not (best := max(candidates, default=None)):
        return None
    # A narrower table above the best header must not be passed over as its title.
    above = (one for one in candidates if _is_table(top[-one.position : -best.position], top[-best.position], keys))
    return best._replace(position=next(above, best).position)


def _is_table(lines: Sequence[Line], later_header: Line, keys: Sequence[str]) -> bool:
    """Whether the first line has a column of the later header, or two known ones, and a name below its key."""
    if not lines:
        return False
    key, known = _key_position(lines[0], keys), set(map(column_name, lines[0].cells)) & columns.KNOWN
    is_header = len(known) > 1 or bool(known.intersection(map(column_name, later_header.cells)))
    below = ("".join(line.cells[key : key + 1]).strip() for line in lines[1:])
    return is_header and any(re.fullmatch(r"\S+|.+\.[A-Za-z]\w+", name) for name in below)


def _key_position(header: Line, keys: Sequence[str]) -> int:
    names = list(map(column_name, header.cells))
    return next(names.index(name) for name in keys if name in names)


def _is_legend(lines: Sequence[Line], keys: Sequence[str]) -> bool:
    """A sheet that explains the columns has other columns' names below the key, where a table has its slides."""
    key = _key_position(lines[0], keys)
    below = {column_name(line.cells[key]) for line in lines[1:]} - {""}
    return 2 * len(below & columns.KNOWN - set(keys)) >= len(below) > 0


def _swallowing(lines: Sequence[Line], delimiter: str, keys: Sequence[str]) -> list[Line]:
    """The lines in which a stray quote has made one cell of several. Two of them make valid CSV, so that is no test."""
    width, key = len(lines[0].cells), _key_position(lines[0], keys)

    def is_row(cells: Sequence[str], ending: str) -> bool:
        name = "".join(cells[key : key + 1]).strip()
        return name.endswith(ending) if ending[1:].isalpha() else len(cells) == width and " " not in name

    def swallows(line: Line) -> bool:
        # A ditto mark opens a cell that starts with the delimiter, and that takes in the next cell or line.
        lone = [cell for cell in line.cells if cell.lstrip(" ").startswith(delimiter)]
        if line.has_open_quote or any("\n" in cell or len(line.cells) < width for cell in lone):
            return True
        if not any("\n" in cell and delimiter in cell for cell in line.cells):
            return False
        ending = PurePosixPath("".join(line.cells[key : key + 1]).strip()).suffix
        return sum(is_row(text.split(delimiter), ending) for text in delimiter.join(line.cells).split("\n")) > 1

    return list(filter(swallows, lines))


def _rows(path: Location, place: str, lines: Sequence[Line], keys: Sequence[str]) -> list[Row]:
    """`lines` starts with the header."""
    header = list(map(column_name, lines[0].cells))
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise UsageError(f"{place} has two columns named '{repeated[0]}'.")
    written = {name: cell.strip() for name, cell in zip(header, lines[0].cells, strict=True) if name}
    key = next(name for name in keys if name in written)
    rows: list[Row] = []
    errors = []
    for line in lines[1:]:
        cells = [cell.translate(_INVISIBLE).strip() for cell in line.cells]
        first = next(filter(None, cells), "")
        if column_name(first) in written and set(map(column_name, filter(None, cells))) == written.keys():
            # Tables that were pasted one below the other need not have their columns in one order.
            header = list(map(column_name, cells))
            continue
        if key in (named := set(map(column_name, cells)) & columns.KNOWN) and (
            len(named) > 1 or column_name(first) == key
        ):
            errors.append(RowError(place, line.number, _SECOND_HEADER))
            break
        fields = dict.fromkeys(written, "") | {
            name: _spaced(name, cell) for name, cell in zip(header, cells, strict=False) if name
        }
        if not first.strip("`") or _is_summary(first, fields[key]):
            continue
        if any(cells[len(header) :]):
            problem = "there are more fields than columns. Put quotes around text that holds the separator."
            errors.append(RowError(place, line.number, problem))
        elif any(fields.values()):
            above = {**rows[-1].fields, **rows[-1].links} if rows else fields
            fields = {name: above[name] if text.lower() in DITTO else text for name, text in fields.items()}
            shown = {name: _without_secrets(name, text) for name, text in fields.items()}
            links = {name: text for name, text in fields.items() if text != shown[name]}
            rows.append(row := Row(path, place, line.number, shown, written, links))
            errors += filter(None, (_bad_cell(row, name) for name in written if name in columns.KNOWN))
    raise_together(errors)
    return rows


def _spaced(column: str, cell: str) -> str:
    """No-break spaces come with pasted text. Only a file's name may really have one."""
    return cell if column in _FILE_COLUMNS else cell.replace("\xa0", " ")


def _without_secrets(column: str, cell: str) -> str:
    """Cells are copied to tables, pages and messages."""
    return name_without_secrets(cell) if column in _FILE_COLUMNS else without_secrets(cell)


def _is_summary(first_cell: str, key_cell: str) -> bool:
    """Such as "Total" or "Total: 12 slides", in a row that names no slide."""
    return bool(_SUMMARY.fullmatch(name_key(first_cell))) and (key_cell in ("", first_cell) or key_cell.isdigit())


def _bad_cell(row: Row, column: str) -> RowError | None:
    text = row[column]
    if text.lower() in DITTO:
        return row.error(f"{column} is a ditto mark, with no row above it.")
    if _SPREADSHEET_ERROR.fullmatch(text):
        return row.error(f"{column} is '{text}', a spreadsheet's error.")
    if "\0" in text:
        return row.error(f"{column} holds a NUL character.")
    if "\n" in text and column in (*columns.SLIDE, *columns.CASE):
        return row.error(f"{column} holds a line break. Give each slide a row of its own, and check the quotes.")
    return None


def check_cases_filled(rows: Sequence[Row]) -> None:
    """Refuses empty cells below a case that is named only once, as a merged cell leaves them when saved as CSV."""
    if not rows or not rows[0].has(columns.CASE):
        return
    column = rows[0].column(columns.CASE)
    counts = Counter(name_key(row[column]) for row in rows)
    problem = (
        f"{column} is empty below a case that is named only once, as merged cells leave it. "
        "Write the case in each of its rows, or NA for a slide that has none."
    )
    errors, is_below_lone_case = [], False
    for row in rows:
        if row[column]:
            is_below_lone_case = bool(row.optional(column)) and counts[name_key(row[column])] == 1
        elif is_below_lone_case:
            errors.append(row.error(problem))
    raise_together(errors)

"""A text file or a workbook as lines of text cells, before anything is known of its header."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".txt"}
DELIMITERS = ",;\t|"
MAX_SHEET_CELLS = 20_000_000


class Line(NamedTuple):
    # As the user's editor or spreadsheet counts.
    number: int
    cells: list[str]
    # Whether a quote in it runs over the line's end and is never properly closed.
    has_open_quote: bool = False


@dataclass(frozen=True)
class WorkbookSheet:
    name: str
    is_hidden: bool
    lines: list[Line]


def read_text(path: Location) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(path.read_bytes()), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from error
    except OSError as error:
        raise UsageError(f"{path} cannot be read as a table: {error}") from error


def text_lines(text: str, delimiter: str) -> Iterator[Line]:
    """A `Line` for each record. A quoted cell may hold line breaks, so a record may span several lines of text."""
    raw = io.StringIO(text).readlines()
    reader, start = csv.reader(raw, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            own = raw[start : reader.line_num]
            yield Line(start + 1, cells, len(own) > 1 and not _is_strict_csv(own, delimiter))
            start = reader.line_num
    except csv.Error:
        # The open quote has made a cell longer than the parser takes.
        yield Line(start + 1, [], has_open_quote=True)


def _is_strict_csv(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def workbook_sheets(path: Location) -> list[WorkbookSheet]:
    if path.suffix.lower() == ".ods":
        raise UsageError(f"{path} is an ODS file, whose merged cells cannot be read. Save it as xlsx.")
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as workbook:
            return [
                WorkbookSheet(
                    sheet.name,
                    sheet.visible != SheetVisibleEnum.Visible,
                    _sheet_lines(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True)),
                )
                for sheet in workbook.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
            ]
    except Exception as error:  # A parser can fail in any way on a broken workbook.
        raise UsageError(f"{path} cannot be read as a table: {error}") from error


def _sheet_lines(sheet: CalamineSheet) -> list[Line]:
    """A cell that is merged over several rows counts in each of them."""
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_SHEET_CELLS:
        raise ValueError(f"the sheet '{sheet.name}' spans over {MAX_SHEET_CELLS:,} cells. Delete its stray ones.")
    grid = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if top < len(grid) and left < len(grid[top]):
            # Beside nothing else, the rest of a merged cell is no row of the table.
            for cells in filter(any, grid[top + 1 : bottom + 1]):
                cells[left] = grid[top][left]
    return [Line(number, cells) for number, cells in enumerate(grid, start=1)]


def _cell_text(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    # A workbook holds every number as a float, and case 12 is not "12.0".
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)

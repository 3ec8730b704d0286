"""A model's grades, joined to the reads of a reference panel and of other readers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gleason_jax.errors import UsageError
from gleason_jax.evaluation.names import SlideIndex
from gleason_jax.grading.isup import grade_index, parse_grade
from gleason_jax.tables import Row, column_name, name_key, read_table
from gleason_jax.vocabulary import GRADES

_SLIDE_COLUMNS = ("slide", "slide_id", "image_id", "image", "file", "filename")
_GRADE_COLUMNS = ("grade", "grade_group", "isup_grade", "isup", "gleason_score", "gleason")
_READER_COLUMNS = ("reader", "pathologist", "rater")
SITE_COLUMNS = ("site", "data_provider", "center", "centre")
_WIDE_PREFIX = "grade_"


@dataclass(frozen=True)
class Read:
    # An index into `GRADES`, and the Grade Group from 0 to 5 unless it was given as GG4-5.
    grade: int
    group: int | None


@dataclass
class StudySlide:
    name: str
    row: Row
    called: Read | None
    # By reader. A reference that names no readers has one read, under "".
    panel: dict[str, Read] = field(default_factory=dict)
    others: dict[str, Read] = field(default_factory=dict)
    # The reference table's first row for it.
    reference_row: Row | None = None
    reference: Read | None = None

    @property
    def case(self) -> str:
        """What the bootstrap draws."""
        named = (self.reference_row and self.reference_row.case) or self.row.case
        return f"case {name_key(named)}" if named else f"slide {self.name}"

    def value(self, column: str) -> str | None:
        return (self.reference_row and self.reference_row.optional(column)) or self.row.optional(column)

    @property
    def probabilities(self) -> list[float] | None:
        found = [self.row.number(column_name(f"p_{grade}")) for grade in GRADES]
        return None if None in found else [value or 0.0 for value in found]


@dataclass(frozen=True)
class Study:
    """`slides` have both a grade and a reference. `left_out` names all others, by reason."""

    slides: list[StudySlide]
    left_out: dict[str, list[str]]
    # Graded and read, with or without a majority.
    read_slides: list[StudySlide]


def load_study(
    grades: Path,
    reference: Path,
    readers: Path | None = None,
    grade_column: str | None = None,
    reference_column: str | None = None,
) -> Study:
    rows = read_table(grades / "grades.csv" if grades.is_dir() else grades, *_SLIDE_COLUMNS)
    if not rows:
        raise UsageError(f"{grades} lists no slides.")
    column = _grade_column(rows[0], grade_column, "--grade-column")
    slides = [StudySlide(_name(row), row, _called(row, column)) for row in rows]
    if repeated := [name for name, count in Counter(slide.name for slide in slides).items() if count > 1]:
        raise UsageError(f"{grades} lists {repeated[0]} twice.")
    index, left_out = SlideIndex([slide.name for slide in slides]), defaultdict[str, list[str]](list)
    for table, is_panel in ((reference, True), (readers, False)):
        named: dict[int, str] = {}
        for row, reader, read in _reads(table, reference_column if is_panel else None) if table else ():
            if (number := index.find(_name(row))) is None:
                left_out[f"in {row.table.name} but not among the grades"].append(_name(row))
                continue
            if SlideIndex([named.setdefault(number, _name(row))]).find(_name(row)) is None:
                raise row.error(f"both {named[number]} and {_name(row)} could be {slides[number].name}.")
            _enter(slides[number], row, reader, read, is_panel)
    needed = min(2, max(len(slide.panel) for slide in slides))
    for slide in slides:
        slide.reference = _majority(list(slide.panel.values()), needed)
        if not slide.called:
            left_out[f"not graded ({slide.row['status'] or 'no grade'})"].append(slide.name)
        elif not slide.reference:
            reason = {0: "no reference", 1: "only one read"}.get(len(slide.panel), "no majority among the readers")
            left_out[reason].append(slide.name)
    if not (joined := [slide for slide in slides if slide.called and slide.reference]):
        reasons = "; ".join(f"{len(names)} {reason}, such as {names[0]}" for reason, names in left_out.items())
        raise UsageError(f"No slide has both a grade and a reference: {reasons}.")
    named_once = {reason: list(dict.fromkeys(names)) for reason, names in left_out.items()}
    return Study(joined, named_once, [slide for slide in slides if slide.called and slide.panel])


def _enter(slide: StudySlide, row: Row, reader: str, read: Read | None, is_panel: bool) -> None:
    if is_panel:
        slide.reference_row = slide.reference_row or row
    reads, reader = (slide.panel, reader) if is_panel else (slide.others, reader or row.table.stem)
    if read and reads.setdefault(reader, read) != read:
        who = f"by {reader}" if reader else "and there is no reader column"
        raise row.error(f"{_name(row)} has two different grades {who}.")


def _majority(reads: Sequence[Read], needed: int) -> Read | None:
    def agreed(values: Sequence[int | None]) -> int | None:
        value, votes = Counter(values).most_common(1)[0] if values else (None, 0)
        return value if votes >= needed and 2 * votes > len(values) else None

    grade = agreed([read.grade for read in reads])
    return None if grade is None else Read(grade, agreed([read.group for read in reads]))


def _reads(table: Path, column: str | None) -> Iterator[tuple[Row, str, Read | None]]:
    """A row for each read, with a reader column; or a row for each slide, with a grade_NAME column for each reader."""
    if not (rows := read_table(table, *_SLIDE_COLUMNS)):
        raise UsageError(f"{table} lists no slides.")
    wide = [name for name in rows[0].fields if name.startswith(_WIDE_PREFIX) and name not in _GRADE_COLUMNS]
    if len(wide) > 1 and not column and not rows[0].fields.keys() & _GRADE_COLUMNS:
        yield from ((row, name.removeprefix(_WIDE_PREFIX), _read(row, name)) for row in rows for name in wide)
        return
    column = _grade_column(rows[0], column, "--reference-column")
    reader_column = next((name for name in _READER_COLUMNS if name in rows[0].fields), "")
    spellings: dict[str, str] = {}
    for row in rows:
        reader = row[reader_column] if reader_column else ""
        if reader_column and not reader and row.optional(column):
            raise row.error(f"the {reader_column} column is empty.")
        yield row, spellings.setdefault(name_key(reader), reader), _read(row, column)


def _name(row: Row) -> str:
    column = next(name for name in _SLIDE_COLUMNS if name in row.fields)
    if not row[column]:
        raise row.error(f"the {column} column is empty.")
    return row[column]


def _grade_column(row: Row, asked: str | None, option: str) -> str:
    wanted = (column_name(asked),) if asked else _GRADE_COLUMNS
    if found := [name for name in wanted if name in row.fields]:
        return found[0]
    columns = ", ".join(filter(None, row.fields))
    raise UsageError(f"{row.table} has no column named {wanted[0]}. It has {columns}; choose one with {option}.")


def _read(row: Row, column: str) -> Read | None:
    if (text := row.optional(column)) is None:
        return None
    try:
        group = parse_grade(text)
    except ValueError as error:
        raise row.error(str(error)) from error
    return Read(grade_index(group), None if "".join(text.split()).endswith("4-5") else group)


def _called(row: Row, column: str) -> Read | None:
    """The SVM does not tell GG4 from GG5, so the ISUP rule's score does."""
    read = _read(row, column)
    if read and read.group is None and "rule_score" in row.fields:
        by_rule = _read(row, "rule_score")
        return Read(read.grade, 5 if by_rule and by_rule.group == 5 else 4)
    return read

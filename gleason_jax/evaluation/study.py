"""A model's grades, joined to the reads of a reference panel and of other readers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.evaluation.names import SlideIndex
from gleason_jax.grading.isup import grade_index
from gleason_jax.tables import (
    Row,
    column_name,
    columns,
    has_grade_columns,
    name_key,
    parse_rows,
    read_table,
    stated_grade,
)

# An ID says more of a slide than a picture's or a file's name beside it.
_NAME_COLUMNS = ("slide", "slide_id", "image_id", *columns.SLIDE)
_WIDE_PREFIX = "grade_"
SEEN = "seen in training"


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
    def case_name(self) -> str | None:
        return (self.reference_row and self.reference_row.case) or self.row.case

    @property
    def case(self) -> str:
        """What the bootstrap draws."""
        return f"case {name_key(self.case_name)}" if self.case_name else f"slide {self.name}"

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
    # Graded slides that shaped the model, whether they are left out, and the slides of which that is not known.
    seen: list[str]
    includes_seen: bool
    unchecked: list[str]
    # Every row of the grades.
    listed: list[StudySlide]


def grades_table(grades: Path) -> Path:
    return grades / "grades.csv" if grades.is_dir() else grades


def load_study(
    grades: Path,
    reference: Location,
    readers: Path | None = None,
    grade_column: str | None = None,
    reference_column: str | None = None,
    was_seen: Callable[[Row], bool | None] = lambda _row: None,
    include_seen: bool = False,
) -> Study:
    """Joins the tables. Slides for which `was_seen` holds are left out, with their cases' other slides."""
    rows = _slide_rows(grades_table(grades))
    # Beside a model's grade there may be a pathologist's, passed through from the manifest.
    column = _grade_column(rows[0], grade_column or ("grade" if "grade" in rows[0].fields else None), "--grade-column")
    slides = parse_rows(rows, lambda row: StudySlide(_name(row), row, _called(row, column)))
    if repeated := [name for name, count in Counter(slide.name for slide in slides).items() if count > 1]:
        raise UsageError(f"{grades} lists {repeated[0]} twice.")
    index, left_out = SlideIndex([slide.name for slide in slides]), defaultdict[str, list[str]](list)
    for table, column, is_panel in ((reference, reference_column, True), (readers, None, False)):
        if table and (strangers := _join(_slide_rows(table), column, slides, index, is_panel)):
            left_out[f"in {table.name} but not among the grades"] += strangers
    needed = min(2, max(len(slide.panel) for slide in slides))
    verdicts = {slide.name: was_seen(slide.row) for slide in slides if slide.called}
    seen_cases = {slide.case for slide in slides if verdicts.get(slide.name) and not include_seen}
    for slide in slides:
        slide.reference = _majority(list(slide.panel.values()), needed)
        if not slide.called:
            left_out[f"not graded ({slide.row['status'] or 'no grade'})"].append(slide.name)
        elif slide.case in seen_cases:
            left_out[SEEN if verdicts[slide.name] else f"of a case {SEEN}"].append(slide.name)
        elif not slide.reference:
            reason = {0: "no reference", 1: "only one read"}.get(len(slide.panel), "no majority among the readers")
            left_out[reason].append(slide.name)
    graded = [slide for slide in slides if slide.called and slide.case not in seen_cases]
    if not (joined := [slide for slide in graded if slide.reference]):
        raise UsageError(f"No slide with both a grade and a reference is left: {describe_left_out(left_out)}")
    return Study(
        joined,
        {reason: list(dict.fromkeys(names)) for reason, names in left_out.items()},
        [slide for slide in graded if slide.panel],
        [name for name, verdict in verdicts.items() if verdict],
        include_seen,
        [slide.name for slide in joined if verdicts[slide.name] is None],
        slides,
    )


def describe_left_out(left_out: Mapping[str, Sequence[str]]) -> str:
    """The end of the error for a study in which no slide is left."""
    reasons = "; ".join(f"{len(names)} {reason}, such as {names[0]}" for reason, names in left_out.items())
    has_seen = any(SEEN in reason for reason in left_out)
    return f"{reasons}." + " To score the slides that a model has seen, add --include-seen." * has_seen


def _slide_rows(table: Location) -> list[Row]:
    if not (rows := read_table(table, *columns.SLIDE)):
        raise UsageError(f"{table} lists no slides.")
    return rows


def _join(
    rows: Sequence[Row], column: str | None, slides: Sequence[StudySlide], index: SlideIndex, is_panel: bool
) -> list[str]:
    """Enters each row's reads with its slide. Gives the names that fit no slide."""
    wide = _wide_columns(rows[0]) if not column else []
    column = None if wide else _grade_column(rows[0], column, "--reference-column")
    named: dict[int, str] = {}
    spellings: dict[str, str] = {}

    def enter(row: Row) -> str | None:
        reads = {name.removeprefix(_WIDE_PREFIX): _read(row, name) for name in wide} or _long_read(row, column)
        name = _name(row)
        try:
            number = index.find(name)
        except UsageError as error:
            raise row.error(str(error)) from error
        if number is None:
            return name
        if SlideIndex([named.setdefault(number, name)]).find(name) is None:
            raise row.error(f"both {named[number]} and {name} could be {slides[number].name}.")
        for reader, read in reads.items():
            _enter(slides[number], row, spellings.setdefault(name_key(reader), reader), read, is_panel)
        return None

    return list(filter(None, parse_rows(rows, enter)))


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


def _wide_columns(row: Row) -> list[str]:
    """The grade_NAME columns of a table that has a row for each slide and a column for each reader."""
    wide = [name for name in row.fields if name.startswith(_WIDE_PREFIX) and name not in columns.KNOWN]
    return wide if len(wide) > 1 and not has_grade_columns(row) else []


def _long_read(row: Row, column: str | None) -> dict[str, Read | None]:
    """The read of a table that has a row for each, by its reader."""
    read, reader_column = _read(row, column), row.column(columns.READER)
    return {row.required(reader_column) if read and row.has(columns.READER) else row[reader_column]: read}


def _name(row: Row) -> str:
    return row.required(row.column(_NAME_COLUMNS))


def _grade_column(row: Row, asked: str | None, option: str) -> str | None:
    """The column that was asked for, or `None` for all the grade columns together."""
    if column_name(asked) in row.fields if asked else has_grade_columns(row):
        return asked and column_name(asked)
    present = ", ".join(row.fields)
    raise UsageError(f"{row.table} has no column named {asked or 'grade'}. It has {present}; choose one with {option}.")


def _read(row: Row, column: str | None) -> Read | None:
    grade = stated_grade(row, column)
    return Read(grade_index(grade.group), None if grade.is_4_or_5 else grade.group) if grade else None


def _called(row: Row, column: str | None) -> Read | None:
    """Where no `grade_group` column tells GG4 from GG5, the ISUP rule's score does."""
    read = _read(row, column)
    splitting = row.column(("grade_group", "rule_score"))
    if read and read.group is None and splitting in row.fields:
        finer = _read(row, splitting)
        return Read(read.grade, 5 if finer and finer.group == 5 else 4)
    return read

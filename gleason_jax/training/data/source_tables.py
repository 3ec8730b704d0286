"""Sources from a table of slides or of patches."""

import logging
import re
from dataclasses import replace

from gleason_jax.common.locations import Location
from gleason_jax.slides.label_maps import MASK_SCHEMES
from gleason_jax.slides.links import told_apart
from gleason_jax.slides.pixel_size import mpp_in
from gleason_jax.tables import Row, StatedGrade, check_cases_filled, columns, parse_rows, read_table, stated_grade
from gleason_jax.tables.values import SPLITS, keyword
from gleason_jax.training.data.case_grades import CASE_GRADE, with_case_grades, with_repeated_grades_as_cases
from gleason_jax.training.data.source import Source

# A table of patches may have a slide column too, for where each was cut from.
_FILE_COLUMNS = ("image", *columns.SLIDE)
# Any text in it leaves the row out.
_UNFIT = "not_for_training"
_MASK_SCHEMES = {"": None, **{name: name for name in MASK_SCHEMES}}
_IS_COARSE = {"": None, "coarse": True, "fine": False, "partial": False}


def table_sources(table: Location) -> list[Source]:
    """Rows with `x`, `y` and `size` are squares of a slide, and those of one slide become one source."""
    sources: dict[Location, Source] = {}
    squares: dict[Location, list[tuple[float, float, float, str]]] = {}

    def enter(row: Row) -> None:
        source = row_source(row, next(images))
        if any(row.optional(column) for column in ("x", "y", "size")):
            squares.setdefault(source.image, []).append(_square(row))
            source = replace(source, label=None)
        if sources.setdefault(source.image, source) != source:
            raise row.error(f"{source.image.name} is listed before, with other values.")

    check_cases_filled(rows := read_table(table, *columns.SLIDE))
    fit = _for_training(rows)
    images = iter(told_apart(parse_rows(fit, lambda row: row.path(row.column(_FILE_COLUMNS)))))
    parse_rows(fit, enter)
    found = [replace(source, squares=tuple(squares.get(image, ()))) for image, source in sources.items()]
    if not any(row.has([CASE_GRADE]) for row in rows):
        found = with_repeated_grades_as_cases(found, table)
    return with_case_grades(found, table)


def _for_training(rows: list[Row]) -> list[Row]:
    if unfit := [row for row in rows if row.optional(_UNFIT)]:
        first, text = unfit[0], "%s: rows that are left out as %s: %d. The first is line %d: %s"
        logging.getLogger(__name__).warning(text, first.place, _UNFIT, len(unfit), first.line, first[_UNFIT])
    return [row for row in rows if not row.optional(_UNFIT)]


def row_source(row: Row, image: Location) -> Source:
    split, grade = row.choice("split", SPLITS, "train, tune or test"), stated_grade(row)
    if (case_grade := stated_grade(row, CASE_GRADE)) and not row.case:
        raise row.error(f"{CASE_GRADE} is filled in, but no case is named.")
    annotation, mask = row.column(columns.ANNOTATION), row.column(columns.MASK)
    return Source(
        image,
        label=row.optional("label"),
        annotation=row.path(annotation) if row.optional(annotation) else None,
        mask=row.path(mask) if row.optional(mask) else None,
        mask_scheme=row.choice("mask_scheme", _MASK_SCHEMES, " or ".join(MASK_SCHEMES)),
        mpp=mpp_in(row),
        case=row.case,
        site=row.optional(row.column(columns.SITE)),
        stain=row.stain,
        split="tune" if split == "validation" else split,
        is_validation=split == "validation",
        diagnosis=row.optional("diagnosis"),
        case_grade=case_grade,
        is_coarse=row.choice("outline_quality", _IS_COARSE, "coarse, fine or partial"),
        is_partial=keyword(row["outline_quality"]) == "partial",
        pattern_shares=_pattern_shares(row, grade),
    ).with_grade(grade)


def _square(row: Row) -> tuple[float, float, float, str]:
    # "1,024" could be a thousand or one, and pixels need no fractions.
    if not all(re.fullmatch(r"\d+([.,]\d{1,2})?", row[column]) for column in ("x", "y", "size")) or not row["label"]:
        raise row.error("a square needs a label, and x, y and size in pixels without thousands separators.")
    x, y, size = (row.number(column) or 0.0 for column in ("x", "y", "size"))
    return x, y, size, row["label"]


def _pattern_shares(row: Row, grade: StatedGrade | None) -> tuple[float, ...] | None:
    stated = {pattern: row.number(f"gp{pattern}_pct") for pattern in (3, 4, 5)}
    percentages = [value or 0.0 for value in stated.values()]
    # Reports often give the share of pattern 4 alone, which would then count as the whole tumor.
    in_grade = grade and (grade.score or {1: (3,), 2: (3, 4), 3: (3, 4)}.get(grade.group))
    if any(percentages) and (empty := [pattern for pattern in in_grade or () if stated[pattern] is None]):
        raise row.error(
            f"gp{empty[0]}_pct is empty, but the grade has that pattern. Give every pattern's share, or none."
        )
    if min(percentages) < 0:
        raise row.error("a pattern percentage is negative.")
    return tuple(value / sum(percentages) for value in percentages) if any(percentages) else None

"""The tables that a user reads: a row for each slide, each piece of tissue, each case and each core."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.case_result import CaseResult, gather_cases
from gleason_jax.grading.cases import count_positive
from gleason_jax.grading.cores import Core
from gleason_jax.grading.grade import Grading, highest_grading
from gleason_jax.grading.pieces import Piece
from gleason_jax.grading.result import SlideResult
from gleason_jax.tables import column_name, looks_like_formula, write_table

TableName = Literal["grades", "pieces", "cases", "cores"]
TABLES = tuple(f"{name}.csv" for name in get_args(TableName))

Fields = dict[str, object]

_SHARES = ("tumor_pct", "gp3_pct", "gp4_pct", "gp5_pct")
_GRADE = ("grade", *(f"p_{grade}" for grade in GRADES))
_SCORE = ("gleason_score", "grade_group")
_AMOUNTS = ("tissue_mm2", *_SHARES)
_RULE = ("rule_grade", "rule_score")
_LENGTHS = ("length_mm", "tumor_length_mm")
_BOX = ("x_px", "y_px", "width_px", "height_px")
_COPIED = ("model", "context", "heatmap", "overlay", "case")
# New columns come last, so that the others keep their places.
_SLIDE_COLUMNS = (
    *("slide", "status", "message", *_GRADE, *_AMOUNTS, *_RULE, *_COPIED),
    *("pieces", "highest_piece_grade", "flags", "flag_reasons", "mpp"),
    *(*_SCORE, "cores", "positive_cores", "fingerprint", "seen_in_training"),
)
_PIECE_COLUMNS = ("slide", "case", "piece", *_GRADE, *_AMOUNTS, *_RULE, *_LENGTHS, *_BOX, *_SCORE, "core_on_slide")
_CASE_COLUMNS = (
    *("case", "status", "message", "grade", "highest_piece_grade"),
    *("slides", "graded_slides", "tumor_slides", *_AMOUNTS, "flags", "flag_reasons", *_SCORE),
    *("overall_gleason_score", "overall_grade_group", "cores", "positive_cores"),
    *("greatest_involved_pct", "greatest_tumor_length_mm"),
)
_CORE_COLUMNS = (
    *("slide", "case", "core_on_slide", *_SCORE, *_GRADE, *_LENGTHS, "involved_pct", *_AMOUNTS),
    *("sections", "pieces"),
)
_OWN_COLUMNS = frozenset(map(column_name, (*_SLIDE_COLUMNS, *_PIECE_COLUMNS, *_CASE_COLUMNS, *_CORE_COLUMNS)))
# All other columns hold text.
COUNT_COLUMNS = frozenset(
    (
        *("grade_group", "overall_grade_group", "slides", "graded_slides", "tumor_slides", "cores", "positive_cores"),
        *("core_on_slide", "sections", "pieces", "piece", *_BOX),
    )
)
MEASURE_COLUMNS = frozenset(
    (*_GRADE[1:], *_AMOUNTS, *_LENGTHS, "mpp", "involved_pct", "greatest_involved_pct", "greatest_tumor_length_mm")
)


def write_tables(folder: Path, results: Sequence[SlideResult]) -> None:
    for name, file in zip(get_args(TableName), TABLES, strict=True):
        write_table(folder / file, *tabulate(name, results))


def tabulate(name: str, results: Sequence[SlideResult]) -> tuple[list[str], Iterator[Fields]]:
    """A table's columns and rows. A manifest's other columns follow ours."""
    columns: Sequence[str]
    rows: Iterable[tuple[Fields, Mapping[str, str]]]
    match name:
        case "grades":
            columns, rows = _SLIDE_COLUMNS, ((slide_row(one), one.other_columns) for one in results)
        case "pieces":
            columns, rows = _PIECE_COLUMNS, ((row, one.other_columns) for one in results for row in _piece_rows(one))
        case "cores":
            columns, rows = _CORE_COLUMNS, ((row, one.other_columns) for one in results for row in _core_rows(one))
        case "cases":
            columns, rows = _CASE_COLUMNS, ((case_row(case), case.other_columns) for case in gather_cases(results))
        case _:
            raise UsageError(f"There is no table '{name}'. The tables are {', '.join(get_args(TableName))}.")
    headers = _other_headers(results)
    whole = (row | {headers[header]: text for header, text in others.items()} for row, others in rows)
    return [*columns, *dict.fromkeys(headers.values())], whole


def slide_row(result: SlideResult) -> Fields:
    """The slide's fields in `grades.csv`. Those that are empty may be missing."""
    row = {column: getattr(result, column) for column in ("status", "message", "fingerprint", *_COPIED)}
    row |= {
        "slide": _path_text(result.slide),
        "seen_in_training": {True: "yes", False: "no", None: ""}[result.seen_in_training],
        **_flag_columns(result.flags),
    }
    if result.tissue_mm2 is not None:
        row["tissue_mm2"] = round(result.tissue_mm2, 3)
    if result.mpp:
        row["mpp"] = round((result.mpp[0] * result.mpp[1]) ** 0.5, 5)
    if result.pieces:
        highest = highest_grading(piece.grading for piece in result.pieces)
        row |= {"pieces": len(result.pieces), "highest_piece_grade": highest.grade}
    if result.cores:
        row |= {"cores": result.core_count, "positive_cores": count_positive(result.cores)}
    return row | (_grading_columns(result.grading) | _rule_columns(result.grading) if result.grading else {})


def case_row(case: CaseResult) -> Fields:
    """The case's fields in `cases.csv`. Those that are empty may be missing."""
    row: Fields = {"case": case.name, "status": case.status, "message": case.message, **_flag_columns(case.flags)}
    row |= {"slides": len(case.slides), "graded_slides": len(case.graded)}
    if not (found := case.grading):
        return row
    return row | {
        **{column: getattr(found.highest, column) for column in ("grade", *_SCORE)},
        **{f"overall_{column}": getattr(found.overall, column) for column in _SCORE},
        **{column: round(getattr(found.pooled, column), 2) for column in _SHARES},
        "highest_piece_grade": case.highest_piece_grade,
        "tumor_slides": sum(slide.grade != GRADES[0] for slide in case.graded),
        "tissue_mm2": round(sum(slide.tissue_mm2 or 0 for slide in case.graded), 3),
        "cores": found.cores,
        "positive_cores": found.positive_cores,
        "greatest_involved_pct": _tenths(found.greatest_involved_pct),
        "greatest_tumor_length_mm": _tenths(found.greatest_tumor_length_mm),
    }


def _piece_rows(result: SlideResult) -> Iterator[Fields]:
    core_of = {piece: number for number, core in enumerate(result.cores, start=1) for piece in core.pieces}
    for number, piece in enumerate(result.pieces, start=1):
        yield {
            **_part_columns(result, piece),
            **_rule_columns(piece.grading),
            **dict(zip(_BOX, piece.box_px, strict=True)),
            "piece": number,
            "core_on_slide": core_of.get(number),
        }


def _core_rows(result: SlideResult) -> Iterator[Fields]:
    for number, core in enumerate(result.cores, start=1):
        yield {
            **_part_columns(result, core),
            "core_on_slide": number,
            "involved_pct": _tenths(core.involved_pct) if core.grading.is_tumor else None,
            "sections": len(core.sections),
            "pieces": len(core.pieces),
        }


def _part_columns(result: SlideResult, part: Piece | Core) -> Fields:
    return {
        "slide": _path_text(result.slide),
        "case": result.case,
        "tissue_mm2": round(part.tissue_mm2, 3),
        "length_mm": _tenths(part.length_mm),
        "tumor_length_mm": _tenths(part.tumor_length_mm) if part.grading.is_tumor else None,
        **_grading_columns(part.grading),
    }


def _grading_columns(grading: Grading) -> Fields:
    return {
        **{column: getattr(grading, column) for column in ("grade", *_SCORE)},
        **{column: round(getattr(grading, column), 2) for column in _SHARES},
        **{f"p_{grade}": round(value, 6) for grade, value in grading.probabilities.items()},
    }


def _rule_columns(grading: Grading) -> Fields:
    return {column: getattr(grading, column) for column in _RULE}


def _flag_columns(flags: Mapping[str, str]) -> Fields:
    return {"flags": " ".join(flags), "flag_reasons": " ".join(flags.values())}


def _other_headers(results: Sequence[SlideResult]) -> dict[str, str]:
    """For each header of the manifests, its column. One that we use too, such as `grade`, becomes `manifest_grade`."""
    headers = dict.fromkeys(header for result in results for header in result.other_columns)
    columns, taken = dict[str, str](), {*_OWN_COLUMNS, *map(column_name, headers)}
    for header in headers:
        renamed = header
        if column_name(header) in _OWN_COLUMNS:
            while column_name(renamed) in taken:
                renamed = f"manifest_{renamed}"
        columns.setdefault(column_name(header), renamed)
    return {header: columns[column_name(header)] for header in headers}


def _tenths(value: float | None) -> float | None:
    return None if value is None else round(value, 1)


def _path_text(slide: str) -> str:
    # Still the same path, which a leading apostrophe would not be.
    return f"./{slide}" if looks_like_formula(slide) else slide

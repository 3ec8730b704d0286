"""The tables that a user reads: a row for each slide, each piece of tissue and each case."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gleason_jax.grading.grade import Grading
from gleason_jax.runs.results import SlideResult
from gleason_jax.tables import looks_like_formula, name_key, write_table
from gleason_jax.vocabulary import GRADES

TABLES = ("grades.csv", "pieces.csv", "cases.csv")

_PATTERNS = ("gp3_pct", "gp4_pct", "gp5_pct")
_GRADE = ("grade", *(f"p_{grade}" for grade in GRADES))
_AMOUNTS = ("tissue_mm2", "tumor_pct", *_PATTERNS)
_RULE = ("rule_grade", "rule_score")
_BOX = ("x_px", "y_px", "width_px", "height_px")
_COPIED = ("model", "context", "heatmap", "overlay", "case")
_SLIDE_COLUMNS = (
    *("slide", "status", "message", *_GRADE, *_AMOUNTS, *_RULE, *_COPIED),
    *("pieces", "highest_piece_grade", "flags", "flag_reasons", "mpp"),
)
_PIECE_COLUMNS = ("slide", "case", "piece", *_GRADE, *_AMOUNTS, *_RULE, "length_mm", "tumor_length_mm", *_BOX)
_CASE_COLUMNS = (
    *("case", "status", "message", "grade", "highest_piece_grade"),
    *("slides", "graded_slides", "tumor_slides", *_AMOUNTS, "flags"),
)


def write_tables(folder: Path, results: Sequence[SlideResult]) -> None:
    slides, pieces, cases = (folder / name for name in TABLES)
    write_table(slides, _SLIDE_COLUMNS, map(slide_row, results))
    write_table(pieces, _PIECE_COLUMNS, (row for result in results for row in _piece_rows(result)))
    by_case = defaultdict(list)
    for result in results:
        if result.case:
            by_case[name_key(result.case)].append(result)
    write_table(cases, _CASE_COLUMNS, map(_case_row, by_case.values()))


def slide_row(result: SlideResult) -> dict[str, object]:
    row = {column: getattr(result, column) for column in ("status", "message", *_COPIED)}
    row |= {
        "slide": _path_text(result.slide),
        "flags": " ".join(result.flags),
        "flag_reasons": " ".join(result.flags.values()),
    }
    if result.tissue_mm2 is not None:
        row["tissue_mm2"] = round(result.tissue_mm2, 3)
    if result.mpp:
        row["mpp"] = round((result.mpp[0] * result.mpp[1]) ** 0.5, 5)
    if result.pieces:
        row |= {"pieces": len(result.pieces), "highest_piece_grade": _highest(p.grading for p in result.pieces)}
    return row | (_grading_columns(result.grading) if result.grading else {})


def _piece_rows(result: SlideResult) -> Iterator[dict[str, object]]:
    for number, piece in enumerate(result.pieces, start=1):
        yield {
            "slide": _path_text(result.slide),
            "case": result.case,
            "piece": number,
            "tissue_mm2": round(piece.tissue_mm2, 3),
            "length_mm": round(piece.length_mm, 1),
            "tumor_length_mm": round(piece.tumor_length_mm, 1),
            **dict(zip(_BOX, piece.box_px, strict=True)),
            **_grading_columns(piece.grading),
        }


def _case_row(slides: Sequence[SlideResult]) -> dict[str, object]:
    """Slides of other stains and without tissue are left out. A failed one could hold the highest grade."""
    graded = [(slide, slide.grading) for slide in slides if slide.grading]
    failed = [Path(slide.slide).name for slide in slides if slide.status == "failed"]
    row: dict[str, object] = {"case": slides[0].case, "slides": len(slides), "graded_slides": len(graded)}
    if failed:
        so_far = f" The others reach {_highest(grading for _, grading in graded)}." if graded else ""
        return row | {"status": "incomplete", "message": f"Not graded: {', '.join(failed)}.{so_far}"}
    if not graded:
        return row | {"status": "no_tissue", "message": "No slide has H&E-stained tissue."}
    # A slide that is graded non-tumor adds no tumor, whatever stray cells it has.
    tumors = [(g, (slide.tissue_mm2 or 0) * g.tumor_pct / 100) for slide, g in graded if g.grade != GRADES[0]]
    tissue_mm2, tumor_mm2 = sum(slide.tissue_mm2 or 0 for slide, _ in graded), sum(area for _, area in tumors)
    shares = {name: sum(getattr(g, name) * area for g, area in tumors) / (tumor_mm2 or 1) for name in _PATTERNS}
    return row | {
        "status": "graded",
        "grade": _highest(grading for _, grading in graded),
        "highest_piece_grade": _highest(piece.grading for slide, _ in graded for piece in slide.pieces),
        "tumor_slides": len(tumors),
        "tissue_mm2": round(tissue_mm2, 3),
        "tumor_pct": round(100 * tumor_mm2 / tissue_mm2, 2),
        **{name: round(share, 2) for name, share in shares.items()},
        "flags": " ".join(dict.fromkeys(flag for slide, _ in graded for flag in slide.flags)),
    }


def _grading_columns(grading: Grading) -> dict[str, object]:
    return {
        **{column: getattr(grading, column) for column in ("grade", *_RULE)},
        **{column: round(getattr(grading, column), 2) for column in ("tumor_pct", *_PATTERNS)},
        **{f"p_{grade}": round(value, 6) for grade, value in grading.probabilities.items()},
    }


def _highest(gradings: Iterable[Grading]) -> str:
    return max((grading.grade for grading in gradings), key=GRADES.index, default="")


def _path_text(slide: str) -> str:
    # Still the same path, which a leading apostrophe would not be.
    return f"./{slide}" if looks_like_formula(slide) else slide

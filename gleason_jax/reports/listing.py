"""A result as a row of the list of slides."""

from typing import Any

from gleason_jax.common.figures import format_area, format_percent, format_probability
from gleason_jax.grading.grade import highest_grading
from gleason_jax.grading.result import SlideResult

_SHARES = ("tumor_pct", "gp4_pct", "gp5_pct")


def listed_slide(result: SlideResult) -> dict[str, Any]:
    """Numbers are for sorting. What is shown is in `texts`, rounded once and as on the slide's own page."""
    row: dict[str, Any] = {name: getattr(result, name) for name in ("slide", "case", "status", "message", "flags")}
    numbers, texts = dict[str, float](), dict[str, str]()
    if result.tissue_mm2 is not None:
        numbers["tissue_mm2"], texts["tissue_mm2"] = result.tissue_mm2, format_area(result.tissue_mm2)
    if grading := result.grading:
        row |= {name: getattr(grading, name) for name in ("grade", "gleason_score", "grade_group")}
        numbers |= {name: getattr(grading, name) for name in _SHARES}
        texts |= {name: format_percent(numbers[name]) for name in _SHARES if grading.is_tumor}
        if grading.probabilities:
            second, best = sorted(grading.probabilities.values())[-2:]
            numbers |= {"p": best, "margin": best - second}
            texts |= {"p": format_probability(best), "margin": format_probability(best - second).rstrip("%")}
    if result.pieces:
        row["highest_piece_grade"] = highest_grading(piece.grading for piece in result.pieces).grade
    return row | {name: round(value, 5) for name, value in numbers.items()} | {"texts": texts}

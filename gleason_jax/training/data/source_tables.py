"""Sources from a table of slides or of patches."""

import re
from dataclasses import replace
from pathlib import Path

from gleason_jax.grading.isup import parse_grade
from gleason_jax.slides.label_maps import MASK_SCHEMES
from gleason_jax.slides.pixel_size import mpp_in
from gleason_jax.tables import Row, read_table
from gleason_jax.training.data.source import TRAIN, Source

_GRADE_COLUMNS = ("grade", "isup_grade", "grade_group", "gleason_score")
_SPLITS = {
    TRAIN: ("", "train", "training"),
    "tune": ("tune", "tuning", "val", "valid", "validation", "dev"),
    "test": ("test", "testing", "holdout"),
}


def table_sources(table: Path) -> list[Source]:
    """Rows with `x`, `y` and `size` are squares of a slide, and those of one slide become one source."""
    sources: dict[Path, Source] = {}
    squares: dict[Path, list[tuple[float, float, float, str]]] = {}
    for row in read_table(table, "slide", "image"):
        source = row_source(row, row.path("image" if "image" in row.fields else "slide"))
        if any(row.optional(column) for column in ("x", "y", "size")):
            squares.setdefault(source.image, []).append(_square(row))
            source = replace(source, label=None)
        if sources.setdefault(source.image, source) != source:
            raise row.error(f"{source.image.name} is listed before, with other values.")
    return [replace(source, squares=tuple(squares.get(image, ()))) for image, source in sources.items()]


def row_source(row: Row, image: Path) -> Source:
    scheme = row["mask_scheme"].lower() or None
    if scheme and scheme not in MASK_SCHEMES:
        raise row.error(f"mask_scheme is '{scheme}'; it must be {' or '.join(MASK_SCHEMES)}.")
    split = next((name for name, spellings in _SPLITS.items() if row["split"].lower() in spellings), None)
    if split is None:
        raise row.error(f"split is '{row['split']}'; it must be train, tune or test.")
    pure = re.search(r"([345])\s*\+\s*\1", row["gleason_score"] or row["grade"])
    return Source(
        image,
        label=row.optional("label"),
        annotation=row.path("annotation") if row.optional("annotation") else None,
        mask=row.path("mask") if row.optional("mask") else None,
        mask_scheme=scheme,
        mpp=mpp_in(row),
        case=row.case,
        site=row.optional("site"),
        split=split,
        is_validation=row["split"].lower().startswith("val"),
        diagnosis=row.optional("diagnosis"),
        grade_group=_grade_group(row),
        only_pattern=int(pure[1]) if pure else None,
        pattern_shares=_pattern_shares(row),
    )


def _square(row: Row) -> tuple[float, float, float, str]:
    # "1,024" could be a thousand or one, and pixels need no fractions.
    if not all(re.fullmatch(r"\d+([.,]\d{1,2})?", row[column]) for column in ("x", "y", "size")) or not row["label"]:
        raise row.error("a square needs a label, and x, y and size in pixels without thousands separators.")
    x, y, size = (row.number(column) or 0.0 for column in ("x", "y", "size"))
    return x, y, size, row["label"]


def _grade_group(row: Row) -> int | None:
    text = next(filter(None, map(row.optional, _GRADE_COLUMNS)), None)
    try:
        return None if text is None else parse_grade(text)
    except ValueError as error:
        raise row.error(str(error)) from error


def _pattern_shares(row: Row) -> tuple[float, ...] | None:
    percentages = [row.number(f"gp{pattern}_pct") or 0.0 for pattern in (3, 4, 5)]
    if min(percentages) < 0:
        raise row.error("a pattern percentage is negative.")
    return tuple(value / sum(percentages) for value in percentages) if any(percentages) else None

"""Verdicts as a table that `evaluate`, `recalibrate` and `train` read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.files import digest, replacing
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.reports.slide_source import graded_slide
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.results.tables import slide_row
from gleason_jax.results.verdicts import REVIEW_FOLDER, Relabelled, VerdictStore
from gleason_jax.review.regions import as_geojson, merged_shapes, on_tissue
from gleason_jax.review.standing import Standing, agreed_score, standings
from gleason_jax.tables import column_name, columns, name_key, table_text

_READ_COLUMNS = ("verdict", "reviewed_at", "note", "shown_score", "shown_model", "model_score", "model")
# `evaluate` goes by `slide`, and training prefers `image`. An empty `case_grade` says that each slide was read alone.
_SLIDE_COLUMNS = (
    *("slide", "case", "grade", "reviewed_by", *_READ_COLUMNS),
    *("image", "annotation", "outline_quality", "mpp", "stain", "split", "site", "case_grade", "not_for_training"),
)
_PANEL_COLUMNS = ("slide", "case", "grade", "reader", *_READ_COLUMNS)
_NAMED = 5
# What a table's reader would take out of a path, or could not decode.
_UNFIT_IN_PATH = re.compile(r"[\\\r\n\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]|\s$")

Fields = dict[str, object]


@dataclass
class VerdictTable:
    columns: Sequence[str]
    rows: list[Fields] = field(default_factory=list)
    # The slides that each remark is about.
    about: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def text(self) -> str:
        """CSV, with the mark by which Excel knows UTF-8."""
        return "\ufeff" + table_text(self.columns, self.rows).encode(errors="backslashreplace").decode()

    @property
    def remarks(self) -> list[str]:
        return [
            f"{remark}: {', '.join(slides[:_NAMED])}{f' and {len(slides) - _NAMED:,} more' * (len(slides) > _NAMED)}."
            for remark, slides in self.about.items()
        ]


def export_verdicts(
    store: ResultStore, verdicts: VerdictStore, reader: str | None = None, each_reader: bool = False
) -> VerdictTable:
    """A row for each slide, whose regions are written into the results folder, or else a row for each verdict."""
    by_slide = {
        key: [one for one in some if not one.is_empty and name_key(reader or one.reader) == name_key(one.reader)]
        for key, some in verdicts.by_slide().items()
    }
    if not any(by_slide.values()):
        names = sorted({one.reader for some in verdicts.by_slide().values() for one in some if not one.is_empty})
        advice = f"The readers are: {', '.join(names)}." if names else "Give some with: gleason-jax review"
        raise UsageError(f"{store.folder} holds no verdicts{f' by {reader}' if reader else ''}. {advice}")
    table = VerdictTable(_PANEL_COLUMNS if each_reader else _SLIDE_COLUMNS)
    for row in store.rows():
        reads = standings(by_slide.pop(row.planned.key, ()), row.result)
        if any(read.is_of_other_file for read in reads):
            table.about["Verdicts left out, since the file was replaced after them"].append(row.result.slide)
        if any(read.verdict.is_contradictory for read in reads):
            table.about["Verdicts that do not count, since they say benign and outline tumor"].append(row.result.slide)
        if not (reads := [read for read in reads if not read.is_of_other_file]):
            continue
        if each_reader:
            table.rows += [_reads_fields([read]) | {"reader": read.verdict.reader} for read in reads]
        else:
            table.rows.append(_slide_fields(store, row, reads, table.about))
    for some in filter(None, by_slide.values()):
        table.about["Left out, since they were dropped from the results"].append(some[0].slide)
    return table


def _reads_fields(reads: Sequence[Standing]) -> Fields:
    result, verdicts = reads[0].result, [read.verdict for read in reads]
    notes = [f"{one.reader}: " * (len(reads) > 1) + one.note for one in verdicts if one.note.strip()]
    return {
        "slide": slide_row(result)["slide"],
        # Below a case, an empty field would look like a merged one.
        "case": result.case or "NA",
        "grade": agreed_score(reads),
        "verdict": _each(read.action for read in reads),
        "reviewed_at": _each(datetime.fromtimestamp(one.time, UTC).isoformat(timespec="seconds") for one in verdicts),
        "note": " | ".join(map(_one_line, notes)),
        "shown_score": _each(one.shown.score or one.shown.status for one in verdicts),
        "shown_model": _each(one.shown.model for one in verdicts),
        "model_score": reads[0].call.score or result.status,
        "model": result.model,
    }


def _slide_fields(store: ResultStore, row: ListedSlide, reads: list[Standing], about: dict[str, list[str]]) -> Fields:
    result, score = row.result, agreed_score(reads)
    stated = {column_name(header): text for header, text in result.other_columns.items()}
    fields = _reads_fields(reads) | {
        "reviewed_by": _each(read.verdict.reader for read in reads),
        "split": stated.get("split"),
        "site": next((stated[name] for name in columns.SITE if name in stated), None),
    }
    if not score and any(read.is_decided for read in reads):
        about["No grade, since no score has a majority of the readers"].append(result.slide)
    # Regions go with their reader's score, so those of one who was outvoted are left out too.
    is_open = not any(read.is_decided or read.verdict.is_contradictory for read in reads)
    regions = [
        read.verdict.regions for read in reads if read.verdict.regions and (is_open or (score and read.score == score))
    ]
    try:
        if regions:
            fields["annotation"] = _write_regions(store, row, regions, about)
        if fields.get("annotation"):
            fields["outline_quality"] = "partial"
        fields |= _image_fields(store, row)
        if not (score or fields.get("annotation")):
            raise SlideError("It has no grade and no region.")
    except SlideError as error:
        fields["not_for_training"] = _one_line(str(error))
        about["Marked not_for_training"].append(result.slide)
    return fields


def _image_fields(store: ResultStore, row: ListedSlide) -> Fields:
    """What makes training read the pixels that were graded, at the same scale."""
    result = row.result
    if result.status != "graded":
        raise SlideError(f"It was not graded. {result.message}")
    if _UNFIT_IN_PATH.search(image := str(graded_slide(store, row))):
        raise SlideError("Its path has a character that a table cannot hold. Rename it, and grade it again.")
    # Unequal sizes can only be the file's own.
    mpp = result.mpp[0] if result.mpp and result.mpp[0] == result.mpp[1] else None
    return {"image": image, "mpp": mpp, "stain": "H&E"}


def _write_regions(
    store: ResultStore, row: ListedSlide, by_reader: Sequence[Sequence[Relabelled]], about: dict[str, list[str]]
) -> str | None:
    """Gives the file's full path. It is named by its contents, so a table that was exported before stays true."""
    result = row.result
    try:
        heatmap = Heatmap.load(store.file(result.heatmap)) if result.heatmap else None
    except (OSError, ValueError) as error:
        raise SlideError(f"Its heatmap cannot be read ({error}). Grade it again.") from error
    size_px = np.multiply(heatmap.mask.shape[::-1], heatmap.pitch_px).tolist() if heatmap else None
    drawn = merged_shapes(by_reader, size_px)
    shapes = on_tissue(drawn, heatmap) if heatmap else drawn
    if len(shapes) < len(drawn):
        about["Regions left out, since they label no tissue that the model found"].append(result.slide)
    if not shapes:
        return None
    text = as_geojson(shapes, result.qupath_origin_px)
    path = store.folder / REVIEW_FOLDER / "regions" / f"{row.planned.key}-{digest(text)[:8]}.geojson"
    if not path.exists() or path.read_text() != text:
        with replacing(path) as scratch:
            scratch.write_text(text)
    return os.path.realpath(path)


def _each(values: Iterable[str]) -> str:
    return " | ".join(values)


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())

"""A results folder as static pages: one for the cohort, and one for each graded slide and each case."""

import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.case_result import gather_cases
from gleason_jax.grading.result import SlideResult
from gleason_jax.models.model import Model
from gleason_jax.reports.case_page import write_case_page
from gleason_jax.reports.html import PAGES, write_page
from gleason_jax.reports.slide_page import SlideMap, SlideReporter
from gleason_jax.results.report_pages import (
    INDEX_PAGE,
    REPORT_FOLDER,
    REPORT_MARKER,
    case_page,
    record_pages,
    remove_other_pages,
    withdraw_stale_pages,
)
from gleason_jax.results.store import ListedSlide, ResultStore, results_by_key
from gleason_jax.results.tables import TABLES, slide_row
from gleason_jax.slides.readers import Readers
from gleason_jax.web.styles import STYLE_SHEET

_SHOWN = (
    "status",
    "message",
    "grade",
    "gleason_score",
    "grade_group",
    "case",
    "tissue_mm2",
    "tumor_pct",
    "gp3_pct",
    "gp4_pct",
    "gp5_pct",
    "highest_piece_grade",
)
_ASSETS = (STYLE_SHEET, PAGES / REPORT_MARKER, PAGES / "slide.js")


@dataclass(frozen=True)
class Report:
    index: Path
    pages: int
    # Graded slides that have no page, each with the reason.
    problems: dict[str, str]


def write_report(
    folder: Path, model: Model, close_ups: int = 4, on_progress: Callable[[int, int], None] = lambda *_: None
) -> Report:
    """`model` is needed only for results of version 0.1, which did not record their thresholds."""
    store, index = ResultStore(folder), folder / REPORT_FOLDER / INDEX_PAGE
    if index.parent.exists() and any(index.parent.iterdir()) and not (index.parent / REPORT_MARKER).exists():
        raise UsageError(f"{index.parent} was not written by gleason-jax. Move it away first.")
    index.parent.mkdir(exist_ok=True)
    for asset in _ASSETS:
        shutil.copyfile(asset, index.with_name(asset.name))
    rows, listed, problems, maps = store.rows(), [], dict[str, str](), dict[str, SlideMap]()
    with closing(Readers()) as readers:
        reporter = SlideReporter(store, readers, close_ups)
        for row, (drawing, problem) in zip(
            rows, map_ahead(lambda row: _page(reporter, row, model), rows, min(usable_cores(), 8)), strict=True
        ):
            listed.append(_listed(row.result, drawing.page if drawing else "", problem))
            maps |= {row.result.heatmap: drawing} if drawing and row.result.case else {}
            problems |= {row.result.slide: problem} if problem else {}
            on_progress(len(listed), len(rows))
    for case in gather_cases(row.result for row in rows):
        write_case_page(index.parent, case, [maps.get(slide.heatmap) for slide in case.slides])
    models, notices = (sorted({getattr(row.result, name) for row in rows} - {""}) for name in ("model", "notice"))
    tables = [name for name in TABLES if (folder / name).exists()]
    shown = {"slides": listed, "grades": GRADES, "models": models, "notices": notices, "tables": tables}
    write_page(index, "cohort.html", name=folder.resolve().name, **shown)
    record_pages(folder, results_by_key(rows))
    remove_other_pages(folder, results_by_key(rows))
    # A run may have changed the results while the pages were being written.
    withdraw_stale_pages(folder, results_by_key(ResultStore(folder).rows()))
    return Report(index, sum(bool(slide["page"]) for slide in listed), problems)


def _page(reporter: SlideReporter, row: ListedSlide, model: Model) -> tuple[SlideMap | None, str]:
    if not row.result.grading:
        return None, ""
    if not row.result.thresholds:
        if row.result.model != model.label:
            return None, f"Its thresholds are not on record. Give the model {row.result.model} with --model."
        row = replace(
            row, result=replace(row.result, thresholds=model.settings.thresholds, notice=model.settings.notice)
        )
    try:
        return reporter.write(row), ""
    except (FileNotFoundError, ValueError) as error:
        return None, f"Its heatmap cannot be read ({error}). Grade it again."


def _listed(result: SlideResult, page: str, problem: str) -> dict[str, object]:
    row, best = slide_row(result), sorted(result.grading.probabilities.values())[-2:] if result.grading else []
    return {
        **{name: row.get(name) for name in _SHOWN},
        "message": problem or result.message,
        "slide": result.slide,
        "page": page,
        "case_page": case_page(result.case) if result.case else "",
        "flags": result.flags,
        "p": round(best[1], 3) if best else None,
        "margin": round(best[1] - best[0], 3) if best else None,
    }

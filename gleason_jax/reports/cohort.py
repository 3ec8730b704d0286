"""A results folder as static pages: one for the cohort, and one for each graded slide."""

import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gleason_jax.errors import UsageError
from gleason_jax.models.model import Model
from gleason_jax.reports.html import PAGES, write_page
from gleason_jax.reports.slide_page import REPORT_FOLDER, SlideReporter
from gleason_jax.runs.readers import Readers
from gleason_jax.runs.results import SlideResult
from gleason_jax.runs.store import ResultStore, Row
from gleason_jax.runs.summary_tables import slide_row
from gleason_jax.threads import map_ahead, usable_cores
from gleason_jax.vocabulary import GRADES

_SHOWN = (
    "status",
    "message",
    "grade",
    "case",
    "tissue_mm2",
    "tumor_pct",
    "gp3_pct",
    "gp4_pct",
    "gp5_pct",
    "highest_piece_grade",
)
_ASSETS = ("style.css", "cohort.js", "slide.js")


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
    store, index = ResultStore(folder), folder / REPORT_FOLDER / "index.html"
    if index.parent.exists() and any(index.parent.iterdir()) and not (index.parent / _ASSETS[1]).exists():
        raise UsageError(f"{index.parent} was not written by gleason-jax. Move it away first.")
    index.parent.mkdir(exist_ok=True)
    for name in _ASSETS:
        shutil.copyfile(PAGES / name, index.with_name(name))
    rows, listed, problems = store.rows(), [], dict[str, str]()
    with closing(Readers()) as readers:
        reporter = SlideReporter(store, readers, close_ups)
        for row, (page, problem) in zip(
            rows, map_ahead(lambda row: _page(reporter, row, model), rows, min(usable_cores(), 8)), strict=True
        ):
            listed.append(_listed(row.result, page, problem))
            problems |= {row.result.slide: problem} if problem else {}
            on_progress(len(listed), len(rows))
    models, notices = (sorted({getattr(row.result, name) for row in rows} - {""}) for name in ("model", "notice"))
    write_page(
        index, "cohort.html", name=folder.resolve().name, slides=listed, grades=GRADES, models=models, notices=notices
    )
    return Report(index, sum(bool(slide["page"]) for slide in listed), problems)


def _page(reporter: SlideReporter, row: Row, model: Model) -> tuple[str, str]:
    if not row.result.grading:
        return "", ""
    if not row.result.thresholds:
        if row.result.model != model.label:
            return "", f"Its thresholds are not on record. Give the model {row.result.model} with --model."
        row = replace(
            row, result=replace(row.result, thresholds=model.settings.thresholds, notice=model.settings.notice)
        )
    try:
        return reporter.write(row), ""
    except (FileNotFoundError, ValueError) as error:
        return "", f"Its heatmap cannot be read ({error}). Grade it again."


def _listed(result: SlideResult, page: str, problem: str) -> dict[str, object]:
    row, best = slide_row(result), sorted(result.grading.probabilities.values())[-2:] if result.grading else []
    return {
        **{name: row.get(name) for name in _SHOWN},
        "message": problem or result.message,
        "slide": result.slide,
        "page": page,
        "flags": result.flags,
        "p": round(best[1], 3) if best else None,
        "margin": round(best[1] - best[0], 3) if best else None,
    }

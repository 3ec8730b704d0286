"""A results folder as static pages: one for the cohort, and one for each slide and each case."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.case_result import gather_cases
from gleason_jax.models.model import Model
from gleason_jax.reports.case_page import write_case_page
from gleason_jax.reports.html import PAGES, write_page
from gleason_jax.reports.listing import listed_slide
from gleason_jax.reports.shared_script import shared_script
from gleason_jax.reports.slide_page import ShownSlide, SlideReporter
from gleason_jax.reports.slide_pixels import remove_other_pixels
from gleason_jax.reports.tile_folders import USUAL_DETAIL_UM
from gleason_jax.results import report_pages
from gleason_jax.results.store import ListedSlide, ResultStore, results_by_key
from gleason_jax.results.tables import TABLES
from gleason_jax.slides.readers import Readers
from gleason_jax.web.styles import STYLE_SHEET


@dataclass(frozen=True)
class Report:
    index: Path
    pages: int
    # Each with its reason: graded slides that have no page, and slides whose page lacks some of their pixels.
    problems: dict[str, str]
    missing_pixels: dict[str, str]
    # The folder of tiles, if it holds some that small pages leave unused.
    unused_tiles: Path | None


def write_report(
    folder: Path,
    model: Model,
    close_ups: int = 4,
    on_progress: Callable[[int, int], None] = lambda *_: None,
    detail_um: float | None = USUAL_DETAIL_UM,
) -> Report:
    """Without `detail_um` the pages are small. `model` is only for results of version 0.1, which lack thresholds."""
    store, report = ResultStore(folder), folder / report_pages.REPORT_FOLDER
    if foreign := report_pages.foreign_entries(folder):
        raise UsageError(f"{foreign[0]} was not written by gleason-jax report and would be lost. Move it away first.")
    write_assets(report)
    rows, slides = store.rows(), list[ShownSlide]()
    with closing(Readers()) as readers:
        reporter = SlideReporter(store, readers, close_ups, detail_um)
        for slide in map_ahead(lambda row: _shown(reporter, row, model), rows, min(usable_cores(), 8)):
            slides.append(slide)
            on_progress(len(slides), len(rows))
    # Results need not differ in any field, so they are told apart as objects.
    by_result = {id(slide.result): slide for slide in slides}
    for case in gather_cases(slide.result for slide in slides):
        write_case_page(report, case, [by_result[id(result)] for result in case.slides])
    index = write_index(folder, slides)
    report_pages.record_pages(folder, results_by_key(rows))
    report_pages.remove_other_pages(folder, results_by_key(rows))
    shown_tiles, tiles = {slide.tiles_folder for slide in slides}, report / report_pages.TILES_FOLDER
    remove_other_pixels(report, rows, shown_tiles)
    # A run may have changed the results while the pages were being written.
    report_pages.withdraw_stale_pages(folder, results_by_key(ResultStore(folder).rows()))
    return Report(
        index,
        sum(bool(slide.page) for slide in slides),
        {slide.result.slide: slide.problem for slide in slides if slide.problem},
        {slide.result.slide: slide.missing_pixels for slide in slides if slide.missing_pixels},
        tiles if not detail_um and {path.name for path in tiles.glob("*/")} - shown_tiles else None,
    )


def write_assets(report: Path) -> None:
    report.mkdir(exist_ok=True)
    for asset in (*(PAGES / name for name in report_pages.SCRIPTS), STYLE_SHEET):
        shutil.copyfile(asset, report / asset.name)
    (report / report_pages.SHARED_SCRIPT).write_text(shared_script(), "utf-8")


def write_index(folder: Path, slides: Sequence[ShownSlide]) -> Path:
    models, notices = (sorted({getattr(slide.result, name) for slide in slides} - {""}) for name in ("model", "notice"))
    write_page(
        index := folder / report_pages.REPORT_FOLDER / report_pages.INDEX_PAGE,
        "cohort.html",
        name=folder.resolve().name,
        slides=list(map(_listed, slides)),
        grades=GRADES,
        models=models,
        notices=notices,
        tables=[name for name in TABLES if (folder / name).exists()],
    )
    return index


def _shown(reporter: SlideReporter, row: ListedSlide, model: Model) -> ShownSlide:
    result = row.result
    if not report_pages.has_slide_page(result):
        return ShownSlide(result)
    if result.grading and not result.thresholds:
        if result.model != model.label:
            problem = f"Its thresholds are not on record. Give the model {result.model} with --model."
            return ShownSlide(result, problem=problem)
        row = replace(row, result=replace(result, thresholds=model.settings.thresholds, notice=model.settings.notice))
    try:
        return reporter.write(row)
    except (FileNotFoundError, ValueError) as error:
        return ShownSlide(result, problem=f"Its heatmap cannot be read ({error}). Grade it again.")


def _listed(slide: ShownSlide) -> dict[str, object]:
    result = slide.result
    return listed_slide(result) | {
        "message": slide.problem or result.message,
        "page": slide.page,
        "case_page": report_pages.case_page(result.case) if result.case else "",
    }

"""The slides to recalibrate on, from the heatmaps of results folders. No slide is read and no network is run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import locate
from gleason_jax.evaluation.study import StudySlide, load_study
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.models.model import Model
from gleason_jax.pipeline.regrading import check_networks
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.tables import Row, StatedGrade, column_name, has_grade_columns, parse_rows
from gleason_jax.training.calibration_slides import CalibrationSlides
from gleason_jax.training.data.case_grades import CASE_GRADE, with_case_grades, with_repeated_grades_as_cases
from gleason_jax.training.data.source import Source
from gleason_jax.training.data.source_tables import row_source


def stored_graded_slides(model: Model, folders: Sequence[Path], reference: Path | None) -> CalibrationSlides:
    """Grades come from `reference`, as in `evaluate`, or else from the manifests that the slides were listed in."""
    stores = [ResultStore(folder) for folder in {folder.resolve(): folder for folder in folders}.values()]
    stored = [(store, row) for store in stores for row in store.rows()]
    for _, row in stored:
        check_networks(row.result, model)
    contexts = {row.result.context for _, row in stored if row.result.heatmap}
    if len(contexts) > 1:
        raise UsageError("Some heatmaps are of the tissue context and some of window. Grade all with one --context.")
    slides = CalibrationSlides("window" if "window" in contexts else "tissue")
    sources = [source for store in stores for source in _sources(store, reference)]
    for (store, row), source in zip(stored, sources, strict=True):
        if not row.result.heatmap:
            slides.left_out[row.result.slide] = row.result.message
        elif slides.admits(source):
            try:
                slides.add(source, _fingerprint(row), Heatmap.load(store.file(row.result.heatmap)))
            except (OSError, ValueError) as error:
                slides.left_out[row.result.slide] = f"Its heatmap cannot be read ({error}). Grade the slide again."
    return slides


def _sources(store: ResultStore, reference: Path | None) -> list[Source]:
    """One for each of the folder's rows."""
    rows = [_manifest_row(store, line, listed) for line, listed in enumerate(store.rows(), start=2)]
    if reference:
        listed = load_study(store.folder, reference, include_seen=True).listed
        if [slide.row["heatmap"] for slide in listed] != [row.result.heatmap for row in store.rows()]:
            raise UsageError(f"{store.table} was changed, or is out of date. Write it anew with: gleason-jax merge")
        rows = list(map(_with_reference, rows, listed))
        sources = list(_with_reads(_parsed(rows), listed))
    elif any(map(has_grade_columns, rows)):
        sources = _parsed(rows)
    else:
        raise UsageError(f"No manifest gave the slides in {store.folder} a true grade. Give those with --reference.")
    if not any(row.has([CASE_GRADE]) for row in rows):
        sources = with_repeated_grades_as_cases(sources, reference or store.table)
    return with_case_grades(sources, reference or store.table)


def _manifest_row(store: ResultStore, line: int, listed: ListedSlide) -> Row:
    """What a manifest said of the slide, which `grades.csv` mixes with what the model says."""
    result = listed.result
    fields = {column_name(header): text for header, text in result.other_columns.items()}
    return Row(store.table, str(store.table), line, fields | {"slide": result.slide, "case": result.case}, {})


def _with_reference(row: Row, slide: StudySlide) -> Row:
    """The reference's row. The manifest's case and split fill its gaps."""
    stated = slide.reference_row or replace(row, fields={})
    filled = {"slide": row["slide"], "case": slide.case_name or "", "split": stated["split"] or row["split"]}
    return replace(stated, fields={**stated.fields, **filled})


def _parsed(rows: Sequence[Row]) -> list[Source]:
    return parse_rows(rows, lambda row: row_source(row, locate(row["slide"])))


def _with_reads(sources: Sequence[Source], slides: Sequence[StudySlide]) -> Iterator[Source]:
    """A panel has a row for each read, and the grade is their majority's."""
    for source, slide in zip(sources, slides, strict=True):
        read = slide.reference
        yield source.with_grade(StatedGrade(read.group or read.grade, read.group is None) if read else None)


def _fingerprint(row: ListedSlide) -> str:
    """Without it, the new model could later be scored on the slide that it was calibrated on."""
    try:
        return row.result.fingerprint or fingerprint(locate(row.planned.location or row.result.slide))
    except OSError as error:
        raise UsageError(
            f"Results of release 0.2.0 and before do not record which file a slide was, and {row.result.slide} is "
            "no longer where it was. Put the slides back, or grade them again."
        ) from error

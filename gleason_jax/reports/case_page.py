"""One case's page, laid out like a pathology report and made to be printed."""

from collections.abc import Sequence
from pathlib import Path

from gleason_jax.grading.case_result import CaseResult, names_a_core
from gleason_jax.grading.flags import SUSPICIOUS_CELLS
from gleason_jax.reports.html import write_page
from gleason_jax.reports.slide_page import ShownSlide
from gleason_jax.results.report_pages import case_page

# More of a manifest's columns would not fit across a sheet of paper. The tables have them all.
_MOST_COLUMNS = 3


def write_case_page(report: Path, case: CaseResult, slides: Sequence[ShownSlide]) -> None:
    """`slides` has an entry for each of the case's."""
    filled = dict.fromkeys(header for slide in case.slides for header, text in slide.other_columns.items() if text)
    varying = [header for header in filled if header not in case.other_columns or names_a_core(header)]
    write_page(
        report / case_page(case.name),
        "case.html",
        case=case,
        slides=slides,
        columns=sorted(varying, key=lambda header: not names_a_core(header))[:_MOST_COLUMNS],
        models=sorted({slide.model for slide in case.slides} - {""}),
        notices=sorted({slide.notice for slide in case.slides} - {""}),
        suspicious=SUSPICIOUS_CELLS,
        other_flags={flag: reason for flag, reason in case.flags.items() if flag != SUSPICIOUS_CELLS},
    )

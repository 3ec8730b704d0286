"""Which pages a report has for a folder's rows, and withdrawing those whose results have changed."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from gleason_jax.common.files import digest, replacing, write_json
from gleason_jax.grading.result import SlideResult
from gleason_jax.results.plans import readable_name
from gleason_jax.slides.folders import RESULTS_MARKER
from gleason_jax.tables import name_key

REPORT_FOLDER = "report"
INDEX_PAGE = "index.html"
# Every release has written this file, so it tells our report from a user's folder of the same name.
REPORT_MARKER = "cohort.js"
TILES_FOLDER = "tiles"
SCRIPTS = (REPORT_MARKER, "slide.js", "links.js")
SHARED_SCRIPT = "shared.js"

_RECORD = "pages.json"
# All that a report writes in its folder. Other files there are the user's, and are left alone.
_OWN_ENTRIES = (INDEX_PAGE, *SCRIPTS, SHARED_SCRIPT, "style.css", _RECORD, "slides", "cases", TILES_FOLDER)
_FORMAT_VERSION = 1
# Any other page is a copy that the user has saved, or one that is still being written.
_OUR_NAME = re.compile(r".+-[0-9a-f]{10}(_\d+)?")
_WITHDRAWN = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Out of date</title>
<body style="margin: 3em; font: 16px system-ui, sans-serif">
<h1>This page is out of date</h1>
<p>The results have changed since it was written. Run <code>gleason-jax report</code> on this results folder again.</p>
</body>
</html>
"""


def slide_page(key: str) -> str:
    return f"slides/{key}.html"


def has_slide_page(result: SlideResult) -> bool:
    """A slide that was opened has something to show, even if it was not graded."""
    return bool(result.grading or (result.status != "failed" and result.mpp))


def case_page(case: str) -> str:
    return f"cases/{readable_name(name_key(case))}-{digest(name_key(case))[:10]}.html"


def foreign_entries(folder: Path) -> list[Path]:
    """The files that a first report in this results folder would overwrite."""
    if os.path.exists(folder / REPORT_FOLDER / REPORT_MARKER):
        return []
    if os.path.isfile(folder / REPORT_FOLDER):  # noqa: PTH113
        return [folder / REPORT_FOLDER]
    return [path for name in _OWN_ENTRIES if os.path.exists(path := folder / REPORT_FOLDER / name)]


def is_report_entry(path: Path) -> bool:
    """Whether `report` keeps this path for itself, in whichever results folder it lies."""
    return any(
        place.name in _OWN_ENTRIES
        and place.parent.name == REPORT_FOLDER
        and os.path.exists(place.parent.with_name(RESULTS_MARKER))
        for place in (path.resolve(), path.resolve().parent)
    )


def record_pages(folder: Path, results: Mapping[str, SlideResult]) -> None:
    """Notes that the report in the results folder shows these results, which are by key."""
    write_json(folder / REPORT_FOLDER / _RECORD, {"format_version": _FORMAT_VERSION, "pages": _contents(results)})


def is_unrecorded(folder: Path) -> bool:
    """True for a report of release 0.2.0, which did not note what it shows."""
    return os.path.exists(folder / REPORT_FOLDER / REPORT_MARKER) and not (folder / REPORT_FOLDER / _RECORD).exists()


def withdraw_stale_pages(folder: Path, results: Mapping[str, SlideResult]) -> None:
    """Puts a notice in place of each page that no longer shows what the tables say."""
    report = folder / REPORT_FOLDER
    if not os.path.exists(report / REPORT_MARKER) or is_unrecorded(folder):
        return
    try:
        shown = dict(json.loads((report / _RECORD).read_bytes())["pages"])
    except (ValueError, KeyError, TypeError):
        shown = {}
    current = _contents(results)
    for page, path in _written_pages(report).items():
        if (page not in current or shown.get(page) != current[page]) and not _is_withdrawn(path):
            with replacing(path) as scratch:
                scratch.write_bytes(_WITHDRAWN.encode())


def remove_other_pages(folder: Path, results: Mapping[str, SlideResult]) -> None:
    """Deletes the pages of slides and cases that are no longer in the tables, or have nothing to show."""
    current = _contents(results).keys() - {slide_page(key) for key, one in results.items() if not has_slide_page(one)}
    for page, path in _written_pages(folder / REPORT_FOLDER).items():
        if page not in current and page != INDEX_PAGE:
            path.unlink(missing_ok=True)


def _written_pages(report: Path) -> dict[str, Path]:
    named = (path for kind in ("slides", "cases") for path in report.glob(f"{kind}/*.html"))
    paths = report / INDEX_PAGE, *(path for path in named if _OUR_NAME.fullmatch(path.stem))
    return {path.relative_to(report).as_posix(): path for path in paths}


def _is_withdrawn(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == len(_WITHDRAWN)


def _contents(results: Mapping[str, SlideResult]) -> dict[str, str]:
    """By page, a hash of the results that it shows."""
    shown = defaultdict(list)
    for key, result in results.items():
        content = digest(result)
        for page in (INDEX_PAGE, slide_page(key), *([case_page(result.case)] if result.case else [])):
            shown[page].append(content)
    return {page: digest(contents) for page, contents in shown.items()}

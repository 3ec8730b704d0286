"""A study's figures as JSON and as one page that needs no other file."""

import math
from pathlib import Path
from typing import Any

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import write_json
from gleason_jax.reports import comparison
from gleason_jax.reports.html import write_page
from gleason_jax.results.report_pages import is_report_entry


def check_outputs(json_file: Path | None, page: Path | None) -> None:
    """A slip of the hand must not overwrite a table."""
    for path, endings in ((json_file, (".json",)), (page, (".html", ".htm"))):
        if path and path.exists() and path.suffix.lower() not in endings:
            raise UsageError(f"{path} exists and would be lost. Choose a name that ends in {endings[0]}.")
        if path and is_report_entry(path):
            raise UsageError(f"gleason-jax report writes {path}, so one would undo the other. Choose another name.")


def write_results(result: dict[str, Any], template: str, json_file: Path | None, page: Path | None) -> None:
    if json_file:
        write_figures(json_file, result)
    if page:
        from gleason_jax.evaluation import plots

        write_page(page, template, result=result, plots=plots, wording=comparison)


def write_figures(path: Path, figures: dict[str, Any]) -> None:
    write_json(path, _without_nan(figures))


def _without_nan(value: Any) -> Any:
    """JSON has no such number, so a figure that is undefined is null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value

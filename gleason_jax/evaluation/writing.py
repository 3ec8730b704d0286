"""A study's figures as JSON and as one page that needs no other file."""

import math
from pathlib import Path
from typing import Any

from gleason_jax.common.files import write_json
from gleason_jax.reports.html import write_page


def write_results(result: dict[str, Any], template: str, json_file: Path | None, page: Path | None) -> None:
    if json_file:
        write_json(json_file, _without_nan(result))
    if page:
        from gleason_jax.evaluation import plots

        write_page(page, template, result=result, plots=plots)


def _without_nan(value: Any) -> Any:
    """JSON has no such number, so a figure that is undefined is null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""The tables as data frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gleason_jax.grading.result import SlideResult
from gleason_jax.results.tables import COUNT_COLUMNS, MEASURE_COLUMNS, tabulate


def to_frame(name: str, results: Sequence[SlideResult]) -> pd.DataFrame:
    """A column's type never depends on its values: `007` stays text, and a count with gaps stays whole."""
    columns, rows = tabulate(name, results)
    fields = list(rows)
    return pd.DataFrame({column: _series(column, [row.get(column) for row in fields]) for column in columns})


def _series(column: str, values: list[object]) -> pd.Series:
    if column in COUNT_COLUMNS:
        return pd.Series(values, dtype="Int64")
    if column in MEASURE_COLUMNS:
        return pd.Series(values, dtype=float)
    # Bytes of a file's name that are not UTF-8 are spelled out, as in the CSV file.
    return pd.Series(
        [str(text).encode(errors="backslashreplace").decode() if text else np.nan for text in values], dtype=str
    )

"""Tables as people save them from spreadsheets, and tables that are safe to open in one.

Every command takes its column names from `columns`, and the spellings of their values from `grades` and `values`.
"""

from gleason_jax.tables import columns
from gleason_jax.tables.columns import column_name
from gleason_jax.tables.grades import StatedGrade, has_grade_columns, parse_grade, stated_grade
from gleason_jax.tables.reading import check_cases_filled, read_table
from gleason_jax.tables.rows import Row, parse_rows
from gleason_jax.tables.sheets import TABLE_SUFFIXES
from gleason_jax.tables.values import is_he, name_key
from gleason_jax.tables.writing import looks_like_formula, table_text, write_table

__all__ = [
    "TABLE_SUFFIXES",
    "Row",
    "StatedGrade",
    "check_cases_filled",
    "column_name",
    "columns",
    "has_grade_columns",
    "is_he",
    "looks_like_formula",
    "name_key",
    "parse_grade",
    "parse_rows",
    "read_table",
    "stated_grade",
    "table_text",
    "write_table",
]

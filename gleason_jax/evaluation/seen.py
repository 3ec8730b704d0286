"""Whether the model that gave a grade had been trained or calibrated on that slide."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

from gleason_jax.common.files import fingerprint
from gleason_jax.common.locations import locate
from gleason_jax.models.model import Model
from gleason_jax.results.store import ResultStore
from gleason_jax.tables import Row, columns
from gleason_jax.tables.values import YES_OR_NO


@dataclass(frozen=True)
class SeenCheck:
    """A results folder records the answer. For other grades it takes their model, and the slides' files."""

    grades_table: Path
    model: Model
    # Whether the user named `model`, which vouches for grades that name none.
    is_named: bool

    def __call__(self, row: Row) -> bool | None:
        """`None` if there is no telling."""
        if row.optional("seen_in_training"):
            return row.choice("seen_in_training", YES_OR_NO, "yes or no") == "yes"
        if not (row["model"] == self.model.label if row["model"] else self.is_named):
            return None
        found = row["fingerprint"] or self._fingerprint(row)
        return self.model.settings.has_seen(found) if found else None

    def _fingerprint(self, row: Row) -> str | None:
        column = row.column(columns.SLIDE)
        # The first of these that is a readable file.
        for path in (locate(self._locations.get(row[column], "")), row.path(column), locate(row[column])):
            with contextlib.suppress(OSError):
                return fingerprint(path)
        return None

    @functools.cached_property
    def _locations(self) -> dict[str, str]:
        """Each slide's full path, since the table has it as it was typed, in a folder that may be any."""
        if not self.grades_table.with_name("results.jsonl").exists():
            return {}
        return {row.planned.slide: row.planned.location for row in ResultStore(self.grades_table.parent).rows()}

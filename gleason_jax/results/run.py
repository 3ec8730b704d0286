"""What a call of `grade`, `regrade`, `merge` or `load_results` gives back."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gleason_jax.common import notebook
from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import GRADES, NOT_A_DEVICE
from gleason_jax.grading.result import SlideResult
from gleason_jax.results.tables import TABLES, TableName, slide_row

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_SLIDES = 20
_SHOWN_COLUMNS = ("slide", "status", "grade", "gleason_score", "tumor_pct", "tissue_mm2", "flags", "message")


@dataclass(frozen=True)
class Run:
    """`slides` holds this run's results in input order. `seconds` includes `compile_seconds`."""

    slides: tuple[SlideResult, ...]
    folder: Path | None
    seconds: float = 0.0
    compile_seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    # How many of the slides needed no network, because the folder held their results or heatmaps.
    kept: int = 0
    # "reading", "the network" or "writing", if any slide was read.
    limit: str | None = None
    # Such as "3/8".
    missing_shards: tuple[str, ...] = ()
    # Such as which slides have left their cases.
    notes: tuple[str, ...] = ()
    # Every row of the tables as the run left them, with those of earlier runs and other shards.
    listed: tuple[SlideResult, ...] = ()

    @property
    def table(self) -> Path:
        """The path of `grades.csv`."""
        if self.folder is None:
            raise UsageError("This run has no folder, so it wrote no table. Use to_pandas(), or grade with `out`.")
        return self.folder / TABLES[0]

    @property
    def failed(self) -> tuple[SlideResult, ...]:
        return tuple(result for result in self.slides if result.status == "failed")

    @property
    def summary(self) -> str:
        """How many slides got each grade or status, and how many are flagged."""
        counts = Counter(result.grade or result.status for result in self.slides)
        names = (*GRADES, "no_tissue", "other_stain", "failed")
        tally = ", ".join(f"{counts[name]} {name}" for name in names if counts[name])
        flagged = sum(bool(result.flags) for result in self.slides)
        slides = f"{len(self.slides)} slide{'s' * (len(self.slides) != 1)}"
        return f"{slides}: {tally or 'nothing to do'}." + f" {flagged} flagged." * bool(flagged)

    @property
    def remarks(self) -> tuple[str, ...]:
        """The `notes`, and which shards are missing."""
        missing = f"Shards that have not finished: {', '.join(self.missing_shards)}."
        return (*self.notes, missing) if self.missing_shards else self.notes

    def to_pandas(self, table: TableName = "grades") -> "pd.DataFrame":
        """`grades.csv`, or the table of "cores", "pieces" or "cases", as a data frame."""
        from gleason_jax.results.frames import to_frame

        return to_frame(table, self.listed)

    def __repr__(self) -> str:
        return f"<Run of {self.summary}>"

    def _repr_html_(self) -> str:
        shown, more = self.slides[:_SHOWN_SLIDES], len(self.slides) - _SHOWN_SLIDES
        rows = [list(map(slide_row(result).get, _SHOWN_COLUMNS)) for result in shown]
        rest = f"{more:,} more slides are in to_pandas()." * (more > 0)
        notices = dict.fromkeys(result.notice for result in self.slides)
        remarks = notebook.paragraphs(rest, *self.remarks, " ".join([*filter(None, notices), NOT_A_DEVICE]))
        return notebook.display(self.summary, notebook.table(_SHOWN_COLUMNS, rows), remarks)

"""Whether a slide keeps its result when it is saved, scanned, stained or marked in another way.

    python -m benchmarks.robustness SLIDE [--model DIR] [--mpp X] [--out DIR] [--json FILE]

It makes 30 copies and grades them with the slide in one run. A copy must keep the slide's grade, its tissue area
within 5% and its share of pattern 4 within 15 points. Exit status: 0, or 1 if a copy did not, or 2 for a usage error.
"""

import re
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from benchmarks.slide_copies import standard_changes, write_copy
from gleason_jax.api.grading import Grader
from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.files import write_json
from gleason_jax.grading.result import SlideResult
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import check_resolution
from gleason_jax.slides.tissue import find_tissue

MAX_AREA_CHANGE_PCT = 5
MAX_GP4_CHANGE_POINTS = 15

app = typer.Typer(add_completion=False)


@dataclass(frozen=True)
class Outcome:
    """What the slide, or one copy, was given."""

    name: str
    # The status, if it has no grade.
    grade: str
    tissue_mm2: float
    tumor_pct: float
    gp4_pct: float
    flags: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, result: SlideResult) -> "Outcome":
        if not (grading := result.grading):
            return cls(name, result.status, result.tissue_mm2 or 0, 0, 0)
        return cls(name, grading.grade, result.tissue_mm2 or 0, grading.tumor_pct, grading.gp4_pct, tuple(result.flags))

    def area_change_pct(self, original: "Outcome") -> float:
        return 100 * (self.tissue_mm2 / original.tissue_mm2 - 1)

    def broken_limits(self, original: "Outcome") -> list[str]:
        """Those of "grade", "area" and "GP4" in which it is too far from the original."""
        is_broken = {
            "grade": self.grade != original.grade,
            "area": abs(self.area_change_pct(original)) > MAX_AREA_CHANGE_PCT,
            "GP4": abs(self.gp4_pct - original.gp4_pct) > MAX_GP4_CHANGE_POINTS,
        }
        return [limit for limit, broken in is_broken.items() if broken]


def grade_copies(path: Path, grader: Grader, mpp: float | None, out: Path) -> list[Outcome]:
    """The slide's outcome, then those of its copies, which are written to `out/copies` and graded into `out`."""
    copies = {}
    with open_slide(path, mpp) as slide:
        check_resolution(slide, grader.model.settings.mpp)
        tissue = find_tissue(slide)
        if tissue.is_other_stain or not tissue.mask.any():
            raise SlideError("No H&E-stained tissue was found.")
        (out / "copies").mkdir(parents=True, exist_ok=True)
        for change in track(standard_changes(min(slide.mpp)), "Copying", console=Console(stderr=True), transient=True):
            copies[change.name] = out / "copies" / (re.sub(r"[^a-z0-9]+", "-", change.name.lower()) + ".tiff")
            write_copy(copies[change.name], slide, tissue, change)
    results = grader.grade([path, *copies.values()], out, mpp=mpp).slides
    if not results[0].grading:
        raise SlideError(results[0].message)
    return [Outcome.of(name, result) for name, result in zip(["original", *copies], results, strict=True)]


def show_table(outcomes: list[Outcome]) -> None:
    table = Table("Copy", "Grade", "Tissue mm²", "Change", "Tumor", "GP4", "Broke", "Flags", box=box.MARKDOWN)
    for one in outcomes:
        area = f"{one.tissue_mm2:.2f}", f"{one.area_change_pct(outcomes[0]):+.1f}%"
        shares = f"{one.tumor_pct:.0f}%", f"{one.gp4_pct:.0f}%"
        table.add_row(one.name, one.grade, *area, *shares, *map(", ".join, (one.broken_limits(outcomes[0]), one.flags)))
    Console(width=240).print(table)


@app.command(help=__doc__)
def main(
    slide: Path,
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: the starter.")] = None,
    mpp: Annotated[float | None, typer.Option(help="µm per pixel, if the slide's own is missing or absurd.")] = None,
    out: Annotated[Path | None, typer.Option(help="Keep the copies and their results in this folder.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write the figures to this file too.")] = None,
) -> None:
    try:
        grader = Grader(model)
        with tempfile.TemporaryDirectory() as scratch:
            original, *copies = outcomes = grade_copies(slide, grader, mpp, out or Path(scratch))
    except (SlideError, UsageError) as error:
        print(f"{slide}: {error}" if isinstance(error, SlideError) else error, file=sys.stderr)
        raise typer.Exit(2) from error
    show_table(outcomes)
    broken = {one.name: limits for one in copies if (limits := one.broken_limits(original))}
    print(f"{len(copies) - len(broken)} of {len(copies)} copies kept within the limits.")
    for name, limits in broken.items():
        print(f"Broke them: {name} ({', '.join(limits)})")
    if json:
        write_json(json, {"original": asdict(original), "copies": list(map(asdict, copies)), "broken": broken})
    raise typer.Exit(int(bool(broken)))


if __name__ == "__main__":
    app()

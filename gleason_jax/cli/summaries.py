"""The tables and sentences with which training and comparing end."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len, set_cell_size

from gleason_jax.cli import console
from gleason_jax.common.vocabulary import CLASSES

if TYPE_CHECKING:
    from gleason_jax.models.model import Model

_NAMED = 5
_NETWORK_TOPICS = {
    "held_out_slides": "held-out slides",
    "held_out_cells": "held-out cells",
    "tune_cells": "the tune split's cells",
    "test_cells": "the test split's cells",
}
_BASES = {"test": "of the test split", "cross_validation": "each held out in turn, as there is no usable test split"}


def say(text: str, style: str | None = None) -> None:
    """Prints a line that may hold a user's text."""
    console.out.print(console.printable(text), style=style)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligns the columns. Nothing is cut or wrapped, so that a log file holds every name and figure whole."""
    texts = [list(map(console.printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    for number, row in enumerate(texts):
        say("  ".join(map(set_cell_size, row, widths)).rstrip(), None if number else "bold")


def print_comparison(comparison: Mapping[str, Any], headings: Sequence[str], first: str, second: str) -> None:
    """The table under `headings`, and what it shows of the `second` model in words."""
    from gleason_jax.reports.comparison import conclusion, table

    print_table(table(comparison, headings))
    if verdict := comparison.get("verdict"):
        say(conclusion(comparison, first, second), "green" if verdict == "better" else "yellow")


def print_network_scores(model: "Model") -> None:
    """How well a new model's networks alone do on what they were not trained on."""
    rows = [["The networks, on", "Count", "Tumor AUC", *(f"{name} found" for name in CLASSES)]]
    for topic, title in _NETWORK_TOPICS.items():
        scores: Any = model.settings.provenance.get(topic, {})
        # Slide grades alone label only benign cells, which give no figure worth showing.
        if scores.get("tumor_auc") is not None:
            recalls = ["none" if (found := scores.get(f"recall_{c}")) is None else f"{found:.0%}" for c in CLASSES]
            rows.append([title, f"{scores[topic.rpartition('_')[2]]:,}", f"{scores['tumor_auc']:.3f}", *recalls])
    if rows[1:]:
        print_table(rows)


def print_second_stage(model: "Model") -> None:
    """What the thresholds and the SVM were fitted on."""
    report: Any = model.settings.provenance.get("second_stage") or {}
    if "scarce_grades" in report:
        scarce = ", ".join(report["scarce_grades"])
        kept = ", and the SVM stays as it was" if model.svm else ""
        say(f"There are too few slides of {scarce} to fit an SVM, so only thresholds were fitted{kept}.")
    elif "inherited_from" in report:
        say(f"The second stage is that of {report['inherited_from']}.")
    elif "real_slides" in report:
        composites = f" and {report['composites']:,} composites of their cells" if report["composites"] else ""
        say(f"The second stage was fitted on {report['real_slides']:,} graded slides{composites}.")
        if composites:
            say("Its figures in model.json are optimistic, because they rest on composites.")
    if model.svm is None:
        say("This model has no SVM, and grades by the ISUP rule.")


def print_threshold_changes(before: "Model", after: "Model") -> None:
    old, new = vars(before.settings.thresholds), vars(after.settings.thresholds)
    moved = [f"{name} from {old[name]:g} to {new[name]:g}" for name in old if old[name] != new[name]]
    say(f"Thresholds moved: {', '.join(moved)}." if moved else "The slides gave no clear reason to move a threshold.")


def print_left_out(reasons: Mapping[str, str]) -> None:
    """Takes each slide's reason, and prints a line for each reason."""
    by_reason = defaultdict(list)
    for slide, reason in reasons.items():
        by_reason[reason].append(slide)
    for reason, slides in by_reason.items():
        more = f" and {len(slides) - _NAMED:,} more" * (len(slides) > _NAMED)
        say(f"Left out {', '.join(slides[:_NAMED])}{more}: {reason}", "yellow")


def print_held_out(comparison: Mapping[str, Any]) -> None:
    """A new model beside the one that it is measured against."""
    say("")
    for reason, count in comparison["left_out"].items():
        say(f"Left out of the comparison, {reason}: {count:,}", "yellow")
    if "measures" not in comparison:
        say(f"The new model is not compared with {comparison['before']}: no labelled case is left.", "yellow")
        say("To get a comparison, mark cases that neither has seen as 'test' in a split column.")
        return
    unit, basis = comparison["unit"], _BASES[comparison["basis"]]
    say(f"On {comparison['count']:,} {unit} from {comparison['cases']:,} cases, {basis}:")
    before = comparison["before"].rpartition("@")[0]
    headings = [before, "new model"] if "verdict" in comparison else ["new model"]
    print_comparison(comparison, headings, before, "the new model")
    if "verdict" not in comparison:
        say(f"It is not compared with {before}, which has seen or could not grade all of these.", "yellow")


def print_saved(model: "Model", out: Path) -> None:
    say("")
    if model.settings.notice:
        say(model.settings.notice, "yellow")
    say(f"Saved {model.label}, in the {model.settings.context} context. Use it with --model {out}")

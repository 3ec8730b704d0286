"""The four tables of a reader study, in which readers see each slide with and without a model's help."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from gleason_jax.common.errors import UsageError
from gleason_jax.evaluation.mixed_model import odds_ratios
from gleason_jax.grading.metrics import Estimate
from gleason_jax.tables import Row, column_name, name_key, parse_rows, read_table
from gleason_jax.tables.columns import READER, SLIDE
from gleason_jax.tables.values import YES_OR_NO

FORMAT_VERSION = 1

_MODEL_P = "model_p_"
_REQUIRED = {"reader": READER, "slide": SLIDE, **{name: (name,) for name in ("assisted", "truth", "diagnosis")}}
# The liver study's conventions.
_POSITIVE, _EXPERTS, _UNCLASSIFIED = "cc", "gi specialist", "noc"


@dataclass(frozen=True)
class Reads:
    """Text, by column. `model_error` is "yes" or "no" where the model's call is known."""

    columns: dict[str, np.ndarray]
    positive: str

    @property
    def is_correct(self) -> np.ndarray:
        return self.columns["diagnosis"] == self.columns["truth"]

    def where(self, kept: np.ndarray) -> "Reads":
        return Reads({name: values[kept] for name, values in self.columns.items()}, self.positive)


def load_reads(table: Path, positive: str | None = None) -> Reads:
    if not (rows := read_table(table, *READER)):
        raise UsageError(f"{table} lists no reads.")
    if lacking := [name for name, names in _REQUIRED.items() if not rows[0].has(names)]:
        raise UsageError(f"{table} has no column named {', '.join(lacking)}.")
    optional = [name for name in ("experience", "tumor_grade") if any(row.optional(name) for row in rows)]
    texts = parse_rows(rows, lambda row: _texts(row, optional))
    columns = {name: np.array(_spelled_alike([own[name] for own in texts])) for name in texts[0]}
    columns["truth"], columns["diagnosis"] = np.split(
        np.array(_spelled_alike([*columns["truth"], *columns["diagnosis"]])), 2
    )
    classes = {
        name_key(name): name
        for name in sorted({*columns["truth"].tolist(), *columns["diagnosis"].tolist()}, key=str.casefold)
    }
    # More classes are taken if the model's columns vouch for each, as in the assistant's export. Else one is a slip.
    vouched = all(column_name(_MODEL_P + name) in rows[0].fields for name in classes.values())
    if len(classes) != 2 and not vouched:
        raise UsageError(f"truth and diagnosis must hold two classes between them, not {', '.join(classes.values())}.")
    if positive and name_key(positive) not in classes:
        raise UsageError(f"--positive is {positive}; it must be {' or '.join(classes.values())}.")
    calls, truths = columns.pop("model_call"), np.array(list(map(column_name, columns["truth"])))
    named = [name for name in rows[0].fields if name.startswith(_MODEL_P)]
    if unknown := [
        name for name in named if len(named) == 1 and name[len(_MODEL_P) :] not in map(column_name, classes)
    ]:
        raise UsageError(f"{unknown[0]} names none of the classes, {', '.join(classes.values())}.")
    # One column speaks of its own class: the model called that, or else the other.
    is_right = (
        (calls == truths)
        if len(named) != 1
        else (calls == named[0][len(_MODEL_P) :]) == (truths == named[0][len(_MODEL_P) :])
    )
    columns["model_error"] = np.where(calls == "", "", np.where(is_right, "no", "yes"))
    _check_consistent(rows, columns)
    return Reads(columns, classes.get(name_key(positive or _POSITIVE), list(classes.values())[-1]))


def analyze(reads: Reads, left_out_experience: str | None = None) -> dict[str, Any]:
    """The last table leaves out one level of experience: by default, the readers who are "NOC"."""
    levels = sorted(set(reads.columns.get("experience", np.array([])).tolist()))
    wanted = name_key(left_out_experience or "")
    left_out = [
        name for name in levels if (name_key(name) == wanted if wanted else _UNCLASSIFIED in name.casefold().split())
    ]
    if wanted and not left_out:
        raise UsageError(f"No reader's experience is {left_out_experience}. The levels are {', '.join(levels)}.")
    result = {
        "format_version": FORMAT_VERSION,
        "reads": len(reads.is_correct),
        "positive": reads.positive,
        "readers": {
            name: _reader(reads.where(reads.columns["reader"] == name))
            for name in np.unique(reads.columns["reader"]).tolist()
        },
        "associations": {
            name: _associations(reads.where(reads.columns["assisted"] == answer))
            for name, answer in (("assisted", "yes"), ("unassisted", "no"))
        },
        "mixed_model": _mixed_model(reads),
    }
    if left_out:
        kept = reads.where(~np.isin(reads.columns["experience"], left_out))
        result["mixed_model_subset"] = _mixed_model(kept) | {"left_out": left_out}
    return result


def _reader(reads: Reads) -> dict[str, Any]:
    is_assisted, is_positive = reads.columns["assisted"] == "yes", reads.columns["truth"] == reads.positive
    model_error = reads.columns["model_error"]
    # The model's call depends on the patches that the reader chose when assisted.
    arms = {
        "model": (is_assisted & (model_error != ""), model_error == "no"),
        "unassisted": (~is_assisted, reads.is_correct),
        "assisted": (is_assisted, reads.is_correct),
    }
    subsets = {"accuracy": np.ones_like(is_positive), "specificity": ~is_positive, "sensitivity": is_positive}
    figures = {
        name: {arm: _wilson(right[own & kept]) for arm, (own, right) in arms.items()} for name, kept in subsets.items()
    }
    return {"experience": str(reads.columns.get("experience", [""])[0]), **figures}


def _wilson(hits: np.ndarray) -> Estimate | None:
    if not len(hits):
        return None
    low, high = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return {"value": float(hits.mean()), "low": float(low), "high": float(high)}


def _associations(reads: Reads) -> dict[str, Any]:
    result = {}
    for name in ("experience", "truth", "tumor_grade", "diagnosis", "model_error"):
        values = reads.columns.get(name, np.array([]))
        if levels := sorted(set(values.tolist()) - {""}):
            counts = np.array([np.bincount(~reads.is_correct[values == level], minlength=2) for level in levels])
            by_level = {
                level: {"correct": right, "incorrect": wrong}
                for level, (right, wrong) in zip(levels, counts.tolist(), strict=True)
            }
            result[name] = {"levels": by_level, **_test(counts)}
    return result


def _test(counts: np.ndarray) -> dict[str, Any]:
    if len(counts) < 2 or not counts.sum(0).all():
        return {"p": None, "test": None}
    pearson = stats.chi2_contingency(counts, correction=False)
    if len(counts) == 2 and pearson.expected_freq.min() < 5:
        return {"p": float(stats.fisher_exact(counts).pvalue), "test": "Fisher"}
    return {"p": float(pearson.pvalue), "test": "Pearson"}


def _mixed_model(reads: Reads) -> dict[str, Any]:
    factors = {}
    for name in ("assisted", "experience", "tumor_grade"):
        values = reads.columns.get(name, np.array([]))
        if len(levels := sorted(set(values.tolist()), key=lambda level: (name_key(level) != _EXPERTS, level))) > 1:
            factors[name] = values, levels
    readers, slides = reads.columns["reader"], reads.columns["slide"]
    return {
        "reads": len(readers),
        "readers": len(set(readers)),
        **odds_ratios(reads.is_correct, factors, readers, slides),
    }


def _texts(row: Row, optional: Sequence[str]) -> dict[str, str]:
    return {
        **{name: _text(row, row.column(_REQUIRED.get(name, (name,)))) for name in (*_REQUIRED, *optional)},
        "assisted": row.choice("assisted", YES_OR_NO, "1 or 0, or yes or no"),
        "model_call": _model_call(row),
    }


def _text(row: Row, column: str) -> str:
    if not (text := row.optional(column)):
        raise row.error(f"the {column} column is empty.")
    # Tables joined from several programs hold both 2 and 2.0.
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text) if column == "tumor_grade" else text


def _spelled_alike(values: Sequence[str]) -> list[str]:
    first: dict[str, str] = {}
    return [first.setdefault(name_key(value), value) for value in values]


def _model_call(row: Row) -> str:
    """The likeliest class as its column names it, "other" if that has no column, or nothing."""
    found = {name: p for name in row.fields if name.startswith(_MODEL_P) and (p := row.number(name)) is not None}
    if wrong := [name for name, p in found.items() if not 0 <= p <= 1]:
        raise row.error(f"{wrong[0]} is {row[wrong[0]]}; it must lie in 0..1.")
    if not found:
        return ""
    best = max(found, key=found.__getitem__)
    return best[len(_MODEL_P) :] if found[best] > 1 - sum(found.values()) else "other"


def _check_consistent(rows: Sequence[Row], columns: dict[str, np.ndarray]) -> None:
    facts = [("slide", "truth"), ("slide", "tumor_grade"), ("reader", "experience")]
    known: dict[tuple[str, ...], object] = {}
    numbers = itertools.count()

    def check(row: Row) -> None:
        number = next(numbers)
        read = tuple(columns[name][number] for name in ("reader", "slide", "assisted"))
        if known.setdefault(read, number) != number:
            raise row.error(
                f"{read[0]} has read {read[1]} {'with' if read[2] == 'yes' else 'without'} assistance before."
            )
        for owner, fact in facts:
            if (
                fact in columns
                and known.setdefault((fact, columns[owner][number]), columns[fact][number]) != columns[fact][number]
            ):
                raise row.error(f"the {fact} of {columns[owner][number]} differs from that in an earlier row.")

    parse_rows(rows, check)

"""Figures from the predictions on held-out mosaics."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gleason_jax.common.vocabulary import CLASSES, GP3, GP4, NON_TUMOR
from gleason_jax.grading.metrics import Estimate, auc, bootstrap, quadratic_kappa, share
from gleason_jax.slides.labels import Label


def summarize(files: Sequence[Path]) -> dict[str, Any]:
    """The folds' predictions pooled, with 95% intervals from drawing whole cases."""
    parts = [np.load(file) for file in files]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def mean(table: str, values: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> Estimate | None:
        cases, kept = columns[f"{table}.case"][chosen], values[chosen]
        return _estimate(lambda rows: share(kept[rows]), cases)

    patch = [columns[f"patch.{name}"] for name in ("label", "probabilities", "case")]
    figures: dict[str, Any] = {
        "folds": len(parts),
        "patches": _patch_figures(*patch),
        "karolinska_patches": _patch_figures(*(column[columns["patch.site"] == "karolinska"] for column in patch)),
    }
    if "patch.kept_as_sheet" in columns:
        figures["cells_kept_as_sheet"] = mean("patch", columns["patch.kept_as_sheet"])
    if "slide.grades" in columns:
        reference, tissue, window = columns["slide.grades"].T
        figures["slides"] = {
            "benign": int((reference == 0).sum()),
            "benign_called_tumor": mean("slide", tissue > 0, reference == 0),
            "tumor": int((reference > 0).sum()),
            "tumor_called_tumor": mean("slide", tissue > 0, reference > 0),
            "tumor_grade_right": mean("slide", tissue == reference, reference > 0),
            "grades_kept_in_window": mean("slide", tissue == window),
            "cells_kept_in_window": mean("cell", columns["cell.kept_in_window"]),
            "cells_kept_rotated": mean("cell", columns["cell.kept_rotated"]),
        }
    if "planted.inside" in columns:
        inside, alone = columns["planted.inside"], columns["planted.alone"]
        figures["planted_found_relative_to_alone"] = _estimate(
            lambda r: inside[r].sum() / max(alone[r].sum(), 1), columns["planted.case"]
        )
    return figures


def kappa_difference(file: Path, other: Path) -> Estimate | None:
    """The first file's patch kappa less the other's, on the same draws of cases."""
    own, others = np.load(file), np.load(other)
    labels, (first, second) = own["patch.label"], (part["patch.probabilities"].argmax(1) for part in (own, others))

    def difference(rows: np.ndarray) -> float:
        return quadratic_kappa(labels[rows], first[rows]) - quadratic_kappa(labels[rows], second[rows])

    return _estimate(difference, own["patch.case"])


def _patch_figures(labels: np.ndarray, p: np.ndarray, cases: np.ndarray) -> dict[str, Any]:
    """A patch's class is its likeliest one."""
    called = p.argmax(1)

    def pattern_auc(rows: np.ndarray) -> float:
        rows = rows[np.isin(labels[rows], (GP3, GP4))]
        return auc(labels[rows] == GP4, p[rows, GP4] / (p[rows, GP3] + p[rows, GP4]))

    def recall(label: int) -> Callable[[np.ndarray], float]:
        return lambda rows: share(called[rows][labels[rows] == label] == label)

    classed = labels < Label.TUMOR
    statistics: dict[str, Callable[[np.ndarray], float]] = {
        "kappa": lambda rows: quadratic_kappa(labels[rows[classed[rows]]], called[rows[classed[rows]]]),
        "tumor_auc": lambda rows: auc(labels[rows] != NON_TUMOR, -p[rows, NON_TUMOR]),
        "gp3_gp4_auc": pattern_auc,
        **{f"recall_{name}": recall(label) for label, name in enumerate(CLASSES)},
    }
    return {"count": len(labels), **{name: _estimate(statistic, cases) for name, statistic in statistics.items()}}


def _estimate(statistic: Callable[[np.ndarray], float], cases: np.ndarray) -> Estimate | None:
    if not len(cases) or np.isnan(statistic(np.arange(len(cases)))):
        return None
    found = bootstrap(statistic, cases)
    return {"value": round(found["value"], 3), "low": round(found["low"], 3), "high": round(found["high"], 3)}

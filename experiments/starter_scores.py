"""Held-out figures for the starter model's card, and checks that it took none of the data's shortcuts."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.isup import grade_index
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.inference.engine import Engine
from gleason_jax.metrics import Estimate, auc, bootstrap, quadratic_kappa, share
from gleason_jax.models.model import Model
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.labels import Label
from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.data.cell_store import CellStore, StoredImage
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.held_out import classify, hold_out, scoring_engine
from gleason_jax.vocabulary import CELL_UM, CLASSES, GP3, GP4, GRADES, NON_TUMOR

_PREDICTIONS = "held_out.npz"
_PATCH_CELLS = np.argwhere(np.ones((2, 2)))
_MAX_PLANTED = 200


def save_predictions(
    model: Model, images: Sequence[StoredImage], data: Path, folder: Path, patches_only: bool = False
) -> None:
    """A patch is scored alone, as an island of 2 × 2 cells, so that its slide's shape cannot help."""
    engine = scoring_engine(model, "tissue")
    squares = {s.image.name: s.squares for s in find_sources([data / "panda_mosaics" / "patches.csv"], DataOptions())}
    found: dict[str, list[np.ndarray]] = defaultdict(list)

    def record(table: str, image: StoredImage, **columns: np.ndarray) -> None:
        rows = len(next(iter(columns.values())))
        everything = columns | {name: np.array([getattr(image.source, name)] * rows) for name in ("case", "site")}
        for name, values in everything.items():
            found[f"{table}.{name}"].append(values)

    def classes(probabilities: np.ndarray) -> np.ndarray:
        return cell_classes(probabilities.reshape(-1, len(CLASSES)), model.settings.thresholds).reshape(
            probabilities.shape[:-1]
        )

    all_patches = []
    for image in images:
        own = squares[image.source.image.name]
        patches = _cut_patches(image, own)
        all_patches.append(patches)
        alone = _arranged(engine, patches, pitch=3)
        record(
            "patch",
            image,
            label=np.array([CLASSES.index(square[3]) for square in own]),
            probabilities=alone.mean(1),
            by_thresholds=classes(alone.mean(1)),
            kept_as_sheet=(classes(alone) == classes(_arranged(engine, patches, pitch=2))).mean(1),
        )
    if not patches_only:
        for one, window in zip(hold_out(model, "tissue", images), hold_out(model, "window", images), strict=True):
            image, upright = one.image, classes(one.probabilities)
            turned_cells = np.stack([image.cells[:, 1].max() - image.cells[:, 1], image.cells[:, 0]], axis=1)
            turned = classify(engine, turned_cells, np.rot90(image.pixels, axes=(1, 2)), image.is_tissue)
            record(
                "cell",
                image,
                kept_in_window=upright == classes(window.probabilities),
                kept_rotated=upright == classes(turned),
            )
            grades = [grade_cells(p.probabilities, model.settings.thresholds, model.svm).grade for p in (one, window)]
            reference = grade_index(image.source.grade_group or 0)
            record("slide", image, grades=np.array([[reference, *map(GRADES.index, grades)]]))
        generator = np.random.default_rng(0)
        benign = np.concatenate(
            [p for p, image in zip(all_patches, images, strict=True) if not image.source.grade_group]
        )
        for patches, image in zip(all_patches, images, strict=True):
            if image.source.grade_group:
                planted = generator.permutation(patches)[:_MAX_PLANTED]
                sheets = benign[generator.integers(len(benign), size=(len(planted), 9))]
                sheets[:, 4] = planted
                inside, alone = (
                    _arranged(engine, sheets.reshape(-1, *planted.shape[1:]), pitch=2, group=3)[4::9],
                    _arranged(engine, planted, pitch=3),
                )
                record(
                    "planted",
                    image,
                    inside=(classes(inside) != NON_TUMOR).any(1),
                    alone=(classes(alone) != NON_TUMOR).any(1),
                )
    np.savez(
        folder / _PREDICTIONS, allow_pickle=False, **{name: np.concatenate(parts) for name, parts in found.items()}
    )


def _cut_patches(image: StoredImage, squares: Sequence[tuple[float, float, float, str]]) -> np.ndarray:
    """`[patches, 4, s, s, 3]`: the four cells around each square's center."""
    with open_slide(image.source.image) as slide:
        centers = [
            ((y + side / 2) * slide.mpp[1] / CELL_UM, (x + side / 2) * slide.mpp[0] / CELL_UM)
            for x, y, side, _ in squares
        ]
    return np.array(
        [[image.crop(image.pixels, y + dy - 1, x + dx - 1, 1, 1, GLASS) for dy, dx in _PATCH_CELLS] for y, x in centers]
    )


def _arranged(engine: Engine, patches: np.ndarray, pitch: int, group: int | None = None) -> np.ndarray:
    """`[patches, 4, classes]` with the patches on a grid: apart at a pitch of 3 cells, and touching at 2.

    With `group`, they form separate sheets of `group` × `group` patches.
    """
    across = group or math.ceil(math.sqrt(len(patches)))
    rows, columns = np.divmod(np.arange(len(patches)), across)
    corners = np.stack([rows * pitch + (rows // group if group else 0), columns * pitch], axis=1)
    cells = (corners[:, None] + _PATCH_CELLS).reshape(-1, 2)
    return classify(engine, cells, patches.reshape(-1, *patches.shape[2:]), np.ones(len(cells), bool)).reshape(
        len(patches), 4, -1
    )


def summarize(folders: Sequence[Path]) -> dict[str, Any]:
    """The folds' predictions pooled, with 95% intervals from drawing whole cases."""
    parts = [np.load(folder / _PREDICTIONS) for folder in folders if (folder / _PREDICTIONS).exists()]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def mean(table: str, values: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> Estimate | None:
        cases, kept = columns[f"{table}.case"][chosen], values[chosen]
        return _estimate(lambda rows: share(kept[rows]), cases)

    patch = [columns[f"patch.{name}"] for name in ("label", "probabilities", "by_thresholds", "case")]
    figures: dict[str, Any] = {
        "folds": len(parts),
        "patches": _patch_figures(*patch),
        "karolinska_patches": _patch_figures(*(column[columns["patch.site"] == "karolinska"] for column in patch)),
        "cells_kept_as_sheet": mean("patch", columns["patch.kept_as_sheet"]),
    }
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


def _patch_figures(labels: np.ndarray, p: np.ndarray, by_thresholds: np.ndarray, cases: np.ndarray) -> dict[str, Any]:
    """A patch's class is its likeliest one, except in `kappa_by_thresholds`."""
    called = p.argmax(1)

    def pattern_auc(rows: np.ndarray) -> float:
        rows = rows[np.isin(labels[rows], (GP3, GP4))]
        return auc(labels[rows] == GP4, p[rows, GP4] / (p[rows, GP3] + p[rows, GP4]))

    def recall(label: int) -> Callable[[np.ndarray], float]:
        return lambda rows: share(called[rows][labels[rows] == label] == label)

    classed = labels < Label.TUMOR
    statistics: dict[str, Callable[[np.ndarray], float]] = {
        "kappa": lambda rows: quadratic_kappa(labels[rows[classed[rows]]], called[rows[classed[rows]]]),
        "kappa_by_thresholds": lambda rows: quadratic_kappa(
            labels[rows[classed[rows]]], by_thresholds[rows[classed[rows]]]
        ),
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


def score_tolkach(model: Model, data: Path, cache: Path) -> dict[str, Any]:
    """These patches have no case IDs, so the intervals draw patches and are too narrow."""
    store = CellStore(cache, model.settings.mpp, model.settings.stain_target, DataOptions())
    images = list(store.load_all(find_sources([data / "tolkach_patches" / "patches.csv"], store.options)))
    held_out = list(hold_out(model, "tissue", images))
    p = np.array([one.probabilities.mean(0) for one in held_out])
    labels = np.array([one.labels[0] for one in held_out])
    return _patch_figures(labels, p, cell_classes(p, model.settings.thresholds), np.arange(len(p)))

"""Running a model on stored images that it has not seen, and scoring its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from gleason_jax.common.vocabulary import CLASSES, NON_TUMOR, Context
from gleason_jax.grading.metrics import auc, quadratic_kappa, share
from gleason_jax.inference.devices import device_limits
from gleason_jax.inference.engine import Engine
from gleason_jax.models.model import Model
from gleason_jax.slides.labels import Label
from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.data.cell_store import StoredImage

# `tissue` stays a model's default unless its kappa is this much under that of `window`.
CONTEXT_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class HeldOut:
    """An image's tissue cells in row order, as classified by networks that never saw its case."""

    image: StoredImage
    fold: int
    probabilities: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return self.image.cell_labels[self.image.is_tissue]

    @property
    def positions(self) -> np.ndarray:
        return self.image.cells[self.image.is_tissue]


def scoring_engine(model: Model, context: Context) -> Engine:
    device = jax.local_devices()[0]
    limits = device_limits(device)
    # On an accelerator, padding costs less than compiling one more batch size for each fold.
    if device.platform != "cpu":
        limits = replace(limits, smallest_bucket=1024, buckets_per_doubling=1)
    return Engine(model, context, limits=limits, devices=[device])


def classify(engine: Engine, cells: np.ndarray, pixels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`[n, 4]` for the `wanted` of an image's `cells` and their `pixels`. Cells not listed are glass."""
    graded = tuple(cells[wanted].T)
    mask = np.zeros(cells.max(0, initial=0) + 1, bool)
    mask[graded] = True
    numbers = {(row, column): number for number, (row, column) in enumerate(cells.tolist())}
    grid = np.zeros((*mask.shape, len(CLASSES)), np.float32)
    for chunk in engine.plan(mask):
        needed = np.array([numbers.get((row, column), -1) for row, column in chunk.cells.tolist()])
        found = pixels[needed]
        found[needed < 0] = GLASS
        (grid[tuple(chunk.cells[: chunk.graded].T)],) = engine.probabilities([chunk], [found])
    return grid[graded]


def hold_out(model: Model, context: Context, images: Sequence[StoredImage], fold: int = 0) -> Iterator[HeldOut]:
    engine = scoring_engine(model, context)
    return (HeldOut(i, fold, classify(engine, i.cells, i.pixels, i.is_tissue)) for i in images if i.is_tissue.any())


def sample_windows(model: Model, held_out: Sequence[HeldOut], cells: int) -> tuple[np.ndarray, ...]:
    """Labels, and probabilities in the `tissue` and `window` contexts, for about `cells` labelled cells."""
    engine, generator = scoring_engine(model, "window"), np.random.default_rng(0)
    labelled = sum(np.count_nonzero(one.labels != Label.UNLABELLED) for one in held_out)
    parts = [(np.empty(0, int), np.empty((0, len(CLASSES))), np.empty((0, len(CLASSES))))]
    for one in held_out:
        chosen = (one.labels != Label.UNLABELLED) & (generator.random(len(one.labels)) * labelled < cells)
        windows = classify(engine, one.image.cells, one.image.pixels, np.flatnonzero(one.image.is_tissue)[chosen])
        parts.append((one.labels[chosen], one.probabilities[chosen], windows))
    return tuple(np.concatenate(column) for column in zip(*parts, strict=True))


def cell_scores(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    """By each cell's likeliest class. A figure is `None` where the labels cannot give it."""
    labelled, classed = labels != Label.UNLABELLED, labels < Label.TUMOR
    called = probabilities.argmax(1)
    scores = {
        "cells": int(labelled.sum()),
        "quadratic_kappa": quadratic_kappa(labels[classed], called[classed]),
        "tumor_auc": auc(labels[labelled] != NON_TUMOR, -probabilities[labelled, NON_TUMOR]),
        **{f"recall_{name}": share(called[labels == label] == label) for label, name in enumerate(CLASSES)},
    }
    return {name: None if np.isnan(value) else round(value, 4) for name, value in scores.items()}


def compare_contexts(labels: np.ndarray, tissue: np.ndarray, window: np.ndarray) -> tuple[Context, dict]:
    scores = {"tissue": cell_scores(labels, tissue), "window": cell_scores(labels, window)}
    kappas = [scores[context]["quadratic_kappa"] or 0 for context in ("tissue", "window")]
    agreement = round(share(tissue.argmax(1) == window.argmax(1)), 4) if len(labels) else None
    return "tissue" if kappas[0] >= kappas[1] - CONTEXT_TOLERANCE else "window", {**scores, "agreement": agreement}

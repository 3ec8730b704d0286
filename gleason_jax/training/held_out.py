"""Running a model on stored images that it has not seen, and scoring its cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from gleason_jax.common.errors import SlideError, TrainingError
from gleason_jax.common.vocabulary import CLASSES, NON_TUMOR, Context
from gleason_jax.grading.metrics import auc, quadratic_kappa, share
from gleason_jax.inference.devices import device_limits
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import Chunk
from gleason_jax.models.model import Model
from gleason_jax.pipeline.chunks import run_chunks
from gleason_jax.slides.labels import Label
from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.pixel_files import PixelFile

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
    """An engine for `model` on this process's first device."""
    device = jax.local_devices()[0]
    limits = device_limits(device)
    # On an accelerator, padding costs less than compiling one more batch size for each fold.
    if device.platform != "cpu":
        limits = replace(limits, smallest_bucket=1024, buckets_per_doubling=1)
    return Engine(model, context, limits=limits, devices=[device])


class _WantedCells:
    """Some of an image's `cells`, to be classified from their `pixels`. Cells that are not listed are glass."""

    def __init__(self, engine: Engine, cells: np.ndarray, pixels: np.ndarray | PixelFile, wanted: np.ndarray) -> None:
        self._pixels = pixels
        self._numbers = {(row, column): number for number, (row, column) in enumerate(cells.tolist())}
        self.places = tuple(cells[wanted].T)
        mask = np.zeros(cells.max(0, initial=0) + 1, bool)
        mask[self.places] = True
        self.chunks = engine.plan(mask)
        self.probabilities = np.zeros((*mask.shape, len(CLASSES)), np.float32)

    def read(self, chunk: Chunk) -> np.ndarray:
        numbers = np.array([self._numbers.get((row, column), -1) for row, column in chunk.cells.tolist()])
        pixels = np.full((len(numbers), *self._pixels.shape[1:]), GLASS, np.uint8)
        pixels[numbers >= 0] = self._pixels[numbers[numbers >= 0]]
        return pixels


def _classify_each(engine: Engine, images: Iterable[_WantedCells]) -> Iterator[np.ndarray]:
    for part in run_chunks(engine, images):
        try:
            part.enter(part.image.probabilities)
        except SlideError as error:
            raise TrainingError(str(error)) from error
        if part.is_last:
            yield part.image.probabilities[part.image.places]


def classify(engine: Engine, cells: np.ndarray, pixels: np.ndarray | PixelFile, wanted: np.ndarray) -> np.ndarray:
    """Probabilities `[n, 4]` for the `wanted` of an image's `cells` and their `pixels`. Cells not listed are glass."""
    (probabilities,) = _classify_each(engine, [_WantedCells(engine, cells, pixels, wanted)])
    return probabilities


def hold_out(model: Model, context: Context, images: Sequence[StoredImage], fold: int = 0) -> Iterator[HeldOut]:
    """Classifies the tissue cells of each image that has any."""
    engine, with_tissue = scoring_engine(model, context), [image for image in images if any(image.label_counts)]
    wanted = (_WantedCells(engine, image.cells, _pixels_for(model, image), image.is_tissue) for image in with_tissue)
    for image, probabilities in zip(with_tissue, _classify_each(engine, wanted), strict=True):
        yield HeldOut(image, fold, probabilities)


def _pixels_for(model: Model, image: StoredImage) -> PixelFile:
    return (image if image.cell_px == model.settings.cell_px else image.for_teacher).pixels


def sample_windows(model: Model, held_out: Sequence[HeldOut], cells: int) -> tuple[np.ndarray, ...]:
    """Labels, and probabilities in the `tissue` and `window` contexts, for about `cells` labelled cells."""
    engine, generator = scoring_engine(model, "window"), np.random.default_rng(0)
    labelled = sum(sum(one.image.label_counts[: Label.UNLABELLED]) for one in held_out)
    samples = []
    for one in held_out:
        chosen = (one.labels != Label.UNLABELLED) & (generator.random(len(one.labels)) * labelled < cells)
        if chosen.any():
            samples.append((one, np.flatnonzero(chosen)))
    wanted = (
        _WantedCells(engine, one.image.cells, one.image.pixels, np.flatnonzero(one.image.is_tissue)[chosen])
        for one, chosen in samples
    )
    parts = [(np.empty(0, int), np.empty((0, len(CLASSES))), np.empty((0, len(CLASSES))))]
    for (one, chosen), windows in zip(samples, _classify_each(engine, wanted), strict=True):
        parts.append((one.labels[chosen], one.probabilities[chosen], windows))
    return tuple(np.concatenate(column) for column in zip(*parts, strict=True))


def cell_scores(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    """Scores cells against their labels, each by its likeliest class. A figure that they cannot give is `None`."""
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
    """Chooses a model's default context from the same cells' probabilities in both, and gives the scores of both."""
    scores = {"tissue": cell_scores(labels, tissue), "window": cell_scores(labels, window)}
    kappas = [scores[context]["quadratic_kappa"] or 0 for context in ("tissue", "window")]
    agreement = round(share(tissue.argmax(1) == window.argmax(1)), 4) if len(labels) else None
    return "tissue" if kappas[0] >= kappas[1] - CONTEXT_TOLERANCE else "window", {**scores, "agreement": agreement}

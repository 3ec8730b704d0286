"""Scoring a trained network on whole images, as `grade` sees them, against a teacher's answers or against labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
from scipy.special import rel_entr

from gleason_jax.common.vocabulary import CLASSES, NON_TUMOR
from gleason_jax.grading.metrics import Estimate, bootstrap
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.models.model import Model
from gleason_jax.slides.labels import Label
from gleason_jax.training.data.cases import case_numbers
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.held_out import hold_out

_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True, eq=False)
class Marks:
    """For each cell that has a right answer: the KL divergence from it, whether its class was given, and its case."""

    divergences: np.ndarray
    is_right: np.ndarray
    cases: np.ndarray

    def figures(self) -> dict[str, float]:
        return {"divergence": float(self.divergences.mean()), "agreement": float(self.is_right.mean())}

    def less(self, other: Self) -> Estimate:
        """This mean divergence less the other's, with a 95% interval from drawing cases."""
        differences = self.divergences - other.divergences
        return bootstrap(lambda cells: float(differences[cells].mean()), self.cases)


@dataclass(frozen=True, eq=False)
class Exam:
    """The arrays have a row for each tissue cell of the images, in their order."""

    images: Sequence[StoredImage]
    # `Label` values, which may be a teacher's classes.
    labels: np.ndarray
    # A teacher's probabilities, and the thresholds that give its classes. Against labels, the likeliest class counts.
    answers: np.ndarray | None = None
    thresholds: Thresholds | None = None

    @classmethod
    def of_labels(cls, images: Sequence[StoredImage]) -> Self:
        return cls(images, np.concatenate([image.cell_labels[image.is_tissue] for image in images]))

    @classmethod
    def of_answers(cls, images: Sequence[StoredImage], answers: np.ndarray, thresholds: Thresholds) -> Self:
        return cls(images, cell_classes(answers, thresholds), answers, thresholds)

    def on(self, images: Sequence[StoredImage]) -> Self:
        """The same images at another pixel size. A patch that rounding gives other cells there is left out."""
        is_same = [
            old is new or np.array_equal(old.cells, new.cells) for old, new in zip(self.images, images, strict=True)
        ]
        kept = np.repeat(is_same, self.cell_counts)
        answers = None if self.answers is None else self.answers[kept]
        return replace(self, images=list(compress(images, is_same)), labels=self.labels[kept], answers=answers)

    @property
    def cell_counts(self) -> list[int]:
        return [sum(image.label_counts) for image in self.images]

    def answers_of(self, model: Model) -> np.ndarray:
        return np.concatenate([one.probabilities for one in hold_out(model, model.settings.context, self.images)])

    def marks(self, given: np.ndarray) -> Marks:
        """For probabilities `[cells, classes]`. Where the label is tumor of no pattern, any pattern is right."""
        called = cell_classes(given, self.thresholds) if self.thresholds else given.argmax(1)
        given = np.maximum(given, _LEAST_PROBABILITY)
        if self.answers is None:
            chances = np.c_[given, given[:, NON_TUMOR + 1 :].sum(1)]
            divergences = -np.log(chances[np.arange(len(given)), np.minimum(self.labels, Label.TUMOR)])
        else:
            divergences = rel_entr(self.answers, given).sum(1)
        is_right = np.where(self.labels == Label.TUMOR, called != NON_TUMOR, called == self.labels)
        cases = np.repeat(case_numbers(self.images), self.cell_counts)
        known = self.labels != Label.UNLABELLED
        return Marks(divergences[known], is_right[known], cases[known])

    def blind_marks(self) -> Marks:
        """The marks for giving every cell the average answer."""
        counts = np.bincount(self.labels, minlength=len(Label)) + 1e-3
        shares = counts[: len(CLASSES)] + counts[Label.TUMOR] * np.array([0, 1, 1, 1]) / 3
        average = shares / shares.sum() if self.answers is None else self.answers.mean(0)
        return self.marks(np.tile(average, (len(self.labels), 1)))

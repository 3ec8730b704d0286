"""Composite slides: cells of known classes, mixed into slides of which only the grade is told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from gleason_jax.common.vocabulary import CLASSES, GP3, NON_TUMOR
from gleason_jax.grading.isup import gleason_score, grade_group
from gleason_jax.slides.labels import Label
from gleason_jax.tables import StatedGrade
from gleason_jax.training.bags.labelling import classes_of
from gleason_jax.training.data.source import Source

SMALL_FOCUS_CELLS = 8
_SCORES = (None, (3, 3), (3, 4), None, (4, 3), (4, 4), None, (3, 3), (3, 4), (4, 5))
_LEAST_FOCUS_CELLS, _MOST_TUMOR = 4, 0.7


@dataclass(frozen=True)
class Composite:
    """It has what `label_bags` needs of a stored image."""

    source: Source
    # Each cell's number among all cells, and its withheld class.
    numbers: np.ndarray
    truth: np.ndarray
    cell_labels: np.ndarray

    @property
    def is_tissue(self) -> np.ndarray:
        return np.ones(len(self.numbers), bool)

    @property
    def label_counts(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.cell_labels, minlength=len(Label)).tolist())

    @property
    def has_small_focus(self) -> bool:
        return 0 < int(np.count_nonzero(self.truth)) <= SMALL_FOCUS_CELLS

    def relabelled(self, labels: np.ndarray, _folder: Path) -> Self:
        return replace(self, cell_labels=labels)


def make_composites(classes: np.ndarray, origins: np.ndarray, count: int, cells: int, seed: int) -> list[Composite]:
    """Slides of `cells` cells each, drawn from those with these `classes`. Tumor ranges from four cells to 70%.

    As in a real slide, the cells of one class have one of the `origins`.
    """
    generator = np.random.default_rng(seed)
    scores = [score for score in _SCORES if set(classes_of(score) if score else ()) <= set(classes.tolist())]
    composites = []
    for number in range(count):
        counts = np.zeros(len(CLASSES), int)
        if score := scores[number % len(scores)]:
            tumor = round(np.exp(generator.uniform(*np.log([_LEAST_FOCUS_CELLS, _MOST_TUMOR * cells]))))
            second = max(1, int(tumor * generator.uniform(0.1, 0.45)))
            np.add.at(counts, list(classes_of(score)), [tumor - second, second])
        counts[NON_TUMOR] = cells - counts.sum()
        drawn = np.concatenate([_draw(generator, classes == c, origins, n) for c, n in enumerate(counts) if n])
        told = gleason_score(counts[GP3:] / max(counts[GP3:].sum(), 1))
        source = Source(Path(str(number))).with_grade(StatedGrade(grade_group(told), score=told))
        labels = np.full(cells, Label.UNLABELLED if told else Label.NON_TUMOR, np.uint8)
        composites.append(Composite(source, drawn, classes[drawn], labels))
    return composites


def recovery(composites: Sequence[Composite], called: Sequence[np.ndarray]) -> dict[str, float]:
    """The share of each class's cells that are `called` so, and of small foci's cells that are called tumor."""
    truth, calls = np.concatenate([one.truth for one in composites]), np.concatenate(called)
    in_small_focus = np.concatenate([(one.truth != NON_TUMOR) & one.has_small_focus for one in composites])
    figures = {name: np.mean(calls[truth == label] == label) for label, name in enumerate(CLASSES) if label in truth}
    figures["small foci"] = np.mean(calls[in_small_focus] != NON_TUMOR)
    return {name: round(float(value), 3) for name, value in figures.items()}


def _draw(generator: np.random.Generator, is_class: np.ndarray, origins: np.ndarray, count: int) -> np.ndarray:
    pool = np.flatnonzero(is_class & (origins == generator.choice(np.unique(origins[is_class]))))
    return generator.choice(pool, count, replace=count > len(pool))

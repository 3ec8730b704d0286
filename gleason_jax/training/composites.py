"""Made-up slides for the second stage: held-out cells mixed in realistic shares and graded by the ISUP rule.

They stand in where real slides lack some grades. Figures measured on them are optimistic, because
they share cells.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gleason_jax.common.vocabulary import CLASSES, GP3, GP4, GP5, NON_TUMOR
from gleason_jax.grading.fitting import GradedCells
from gleason_jax.grading.isup import gleason_score, grade_group
from gleason_jax.training.held_out import HeldOut

# Small ones stand for the pieces of tissue that are graded alone.
_CELLS = (20, 1200)
_SMALLEST_FOCUS_CELLS = 5
_MIN_POOL_CELLS = 30
# How often each pair of first and second patterns is drawn; `None` is a benign slide.
_SCORES = {
    None: 0.3,
    (GP3, GP3): 0.2,
    (GP3, GP4): 0.16,
    (GP4, GP3): 0.14,
    (GP4, GP4): 0.11,
    (GP4, GP5): 0.05,
    (GP5, GP4): 0.04,
}


# A case, and its cells of one class.
_Pool = tuple[str, np.ndarray]


def make_composites(held_out: Sequence[HeldOut], cases: Sequence[str], count: int, seed: int) -> list[GradedCells]:
    """Each draws on one fold, and for each class on one slide, since a network errs by the slide.

    A composite takes the case of its first pattern, or cross-validation would reward an SVM for knowing that slide.
    """
    pools: dict[int, dict[int, list[_Pool]]] = defaultdict(lambda: defaultdict(list))
    has_slides = {label for one in held_out if not one.image.source.is_patch for label in np.unique(one.labels)}
    for one, case in zip(held_out, cases, strict=True):
        for label in set(np.unique(one.labels).tolist()) & set(range(len(CLASSES))):
            # Patches fill in only for a class that no slide has.
            if not (one.image.source.is_patch and label in has_slides):
                pools[one.fold][label].append((case, one.probabilities[one.labels == label]))
    possible = [
        (fold, score, weight)
        for fold, by_label in sorted(pools.items())
        for score, weight in _SCORES.items()
        if {NON_TUMOR, *(score or ())} <= by_label.keys()
    ]
    # Benign ones alone would pull every threshold toward missing tumor.
    if not any(score for _, score, _ in possible):
        return []
    generator = np.random.default_rng(seed)
    weights = np.array([weight for _, _, weight in possible])
    drawn = (possible[index] for index in generator.choice(len(possible), count, p=weights / weights.sum()))
    return [_composite(generator, pools[fold], score) for fold, score, _ in drawn]


def _composite(
    generator: np.random.Generator, pools: dict[int, list[_Pool]], score: tuple[int, int] | None
) -> GradedCells:
    total = round(np.exp(generator.uniform(*np.log(_CELLS))))
    counts = np.zeros(len(CLASSES), int)
    if score:
        tumor = max(_SMALLEST_FOCUS_CELLS, round(total * min(1, 1.15 * generator.random() ** 2)))
        # One cell would be a stray.
        second = max(2, int(tumor * generator.uniform(0.05, 0.49)))
        np.add.at(counts, list(score), [tumor - second, second])
    counts[NON_TUMOR] = total - counts.sum()
    drawn = {label: _draw_cells(generator, pools[label], count) for label, count in enumerate(counts) if count}
    cells, (case, _) = np.concatenate([cells for _, cells in drawn.values()]), drawn[score[0] if score else NON_TUMOR]
    shares = counts[GP3:] / max(counts[GP3:].sum(), 1)
    group = grade_group(gleason_score(shares))
    return GradedCells(cells, group, case, class_shares=tuple(counts / total), is_group_exact=True)


def _draw_cells(generator: np.random.Generator, slides: list[_Pool], count: int) -> _Pool:
    case, pool = slides[generator.integers(len(slides))]
    while len(pool) < _MIN_POOL_CELLS:
        pool = np.concatenate([pool, slides[generator.integers(len(slides))][1]])
    return case, pool[generator.integers(len(pool), size=count)]

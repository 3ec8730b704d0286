"""Training on bags in rounds: the classifier labels each bag as its grade allows, and then learns those labels."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.labels import Label
from gleason_jax.training.bags.kinds import bag_of, graded_together, open_cells
from gleason_jax.training.bags.labelling import Bag, guess_labels, infer_labels, support, tumor_odds
from gleason_jax.training.data.cell_store import StoredImage

# The first of them learns from `guess_labels`.
ROUNDS_FROM_NOTHING = 4
_BENIGN_IMAGES, _BENIGN_CELLS_EACH = 100, 200

# Gives the probabilities `[n, 4]` of an image's tissue cells, in row order.
Classifier = Callable[[StoredImage], np.ndarray]


def label_bags(
    images: Sequence[StoredImage], folder: Path, classify: Classifier | None = None, seed: int = 0
) -> list[StoredImage]:
    """The same images, with a label for each cell of a bag: inferred with `classify`, or else guessed.

    The labels are kept in `folder`, which can be deleted once these images are no longer used.
    """
    generator, labelled = np.random.default_rng(seed), list(images)
    if not any(bags := list(map(bag_of, images))):
        return labelled
    benign_odds = _benign_odds(images, classify, generator) if classify else np.empty(0)
    for group in graded_together(images):
        own = {number: bag for number in group if (bag := bags[number])}
        if not classify:
            inferred = {n: guess_labels(open_cells(images[n]).sum(), bag, generator) for n, bag in own.items()}
        else:
            opinions = {number: classify(images[number])[open_cells(images[number])] for number in own}
            if not any(_shows_case_grade(images[number]) for number in group):
                own = _with_highest(own, opinions)
            inferred = {number: infer_labels(opinions[number], bag, benign_odds) for number, bag in own.items()}
        for number, labels in inferred.items():
            labelled[number] = images[number].relabelled(_merged(images[number], labels), folder)
    return labelled


def sample_by_grade(images: Sequence[StoredImage], count: int, seed: int) -> list[StoredImage]:
    """About `count` of the images, in their order. Every grade keeps its share, and a graded case stays whole."""
    by_grade = defaultdict(list)
    for group in graded_together(images):
        source = images[group[0]].source
        by_grade[source.case_grade or source.grade].append(group)
    generator, chosen = np.random.default_rng(seed), []
    for groups in by_grade.values():
        for index in generator.permutation(len(groups))[: math.ceil(len(groups) * count / len(images))]:
            chosen += groups[index]
    return [images[number] for number in sorted(chosen)]


def _benign_odds(images: Sequence[StoredImage], classify: Classifier, generator: np.random.Generator) -> np.ndarray:
    known = [image for image in images if image.label_counts[Label.NON_TUMOR]]
    if not known:
        raise UsageError("Learning from grades needs benign slides or outlines to compare with, and there are none.")
    # Patches may come from elsewhere, and say less of what these slides' benign tissue looks like.
    known = [image for image in known if not image.source.is_patch] or known
    samples = []
    for index in generator.permutation(len(known))[:_BENIGN_IMAGES]:
        image = known[index]
        odds = tumor_odds(classify(image))[image.cell_labels[image.is_tissue] == Label.NON_TUMOR]
        samples.append(generator.permutation(odds)[:_BENIGN_CELLS_EACH])
    return np.sort(np.concatenate(samples))


def _shows_case_grade(image: StoredImage) -> bool:
    """Whether this slide's own grade or outlines may already account for its case's grade."""
    source = image.source
    if source.grade and (source.case_grade or not source.is_partial):
        return bool(source.case_grade and source.grade.group >= source.case_grade.group)
    return any(image.label_counts[Label.GP3 : Label.UNLABELLED])


def _with_highest(bags: dict[int, Bag], opinions: dict[int, np.ndarray]) -> dict[int, Bag]:
    """A case's bags, of which the one that best supports the case's grade must have it."""
    supports = {n: support(opinions[n], bag.grade) for n, bag in bags.items() if bag.is_upper_bound and bag.grade}
    highest = max(supports, key=supports.__getitem__, default=None)
    return {number: replace(bag, is_upper_bound=False) if number == highest else bag for number, bag in bags.items()}


def _merged(image: StoredImage, inferred: np.ndarray) -> np.ndarray:
    """The labels of all tissue cells, given those `inferred` for the open ones."""
    labels, is_open = image.cell_labels[image.is_tissue].astype(np.uint8), open_cells(image)
    # A coarse outline's own pattern stands, wherever there is tumor.
    keeps = (labels[is_open] < Label.TUMOR) & (inferred != Label.NON_TUMOR) & (inferred != Label.UNLABELLED)
    labels[is_open] = np.where(keeps, labels[is_open], inferred)
    if not image.source.is_partial:
        return labels
    # A correction keeps its outline, which is finer than a cell.
    blocks, fill = np.array(image.labels), np.where(is_open, labels, Label.UNLABELLED)[:, None, None]
    blocks[image.is_tissue] = np.where(blocks[image.is_tissue] == Label.UNLABELLED, fill, blocks[image.is_tissue])
    return blocks

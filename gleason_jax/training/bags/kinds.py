"""Which images are bags: cells whose labels are known only as a whole, from a grade or a coarse outline."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gleason_jax.slides.labels import Label
from gleason_jax.tables import name_key
from gleason_jax.training.bags.labelling import Bag, classes_of, possible_scores
from gleason_jax.training.data.cell_store import StoredImage

# A coarse outline is taken to be at least this much tumor.
_LEAST_OF_COARSE = 0.3


def bag_of(image: StoredImage) -> Bag | None:
    """What is known of the image's `open_cells`. `None` if its labels are all that is known."""
    source = image.source
    grade = source.grade or source.case_grade
    if source.is_patch or (grade and not grade.group):
        return None
    counts = image.label_counts
    if source.has_outlines and source.is_partial:
        # The tumor that is outlined may be all there is.
        is_upper_bound = not source.grade or any(counts[Label.GP3 : Label.UNLABELLED])
        return Bag(grade, is_upper_bound) if grade and counts[Label.UNLABELLED] else None
    if not source.has_outlines:
        least = 0.0 if grade and sum(counts) else None
    elif source.has_coarse_outlines:
        least = _LEAST_OF_COARSE if sum(counts[Label.GP3 : Label.UNLABELLED]) else None
    else:
        least = 1.0 if source.grade and counts[Label.TUMOR] and not sum(counts[Label.GP3 : Label.TUMOR]) else None
    if least is None:
        return None
    if source.has_outlines:
        return Bag(source.grade, least_tumor_share=least, pattern_shares=source.pattern_shares)
    return Bag(grade, is_upper_bound=not source.grade, pattern_shares=source.pattern_shares)


def has_bags(images: Sequence[StoredImage]) -> bool:
    """Whether any of the images is a bag."""
    return any(map(bag_of, images))


def describe_bags(images: Sequence[StoredImage]) -> str | None:
    """A hash of all that is known of the bags, if there are any."""
    bags = list(map(bag_of, images))
    return hashlib.sha256(repr(bags).encode()).hexdigest()[:16] if any(bags) else None


def open_cells(image: StoredImage) -> np.ndarray:
    """Which of a bag's tissue cells are in the bag: those outlined as tumor, or all if there are no outlines.

    Partial outlines stand as they are, and the bag is the rest.
    """
    labels = image.cell_labels[image.is_tissue]
    if image.source.is_partial:
        return labels == Label.UNLABELLED
    return (labels != Label.UNLABELLED) & (labels != Label.NON_TUMOR) | (not image.source.has_outlines)


def expected_label_counts(image: StoredImage) -> np.ndarray:
    """The tissue cells with each `Label`, with a bag's cells shared among the patterns that its grade stands for."""
    counts, bag = np.array(image.label_counts), bag_of(image)
    if bag and bag.grade:
        unknown = Label.TUMOR if image.source.has_outlines and not image.source.is_partial else Label.UNLABELLED
        cells, counts[unknown] = counts[unknown], 0
        np.add.at(counts, list(classes_of(possible_scores(bag.grade)[0])), [cells - cells // 3, -(-cells // 3)])
    return counts


def graded_together(images: Sequence[StoredImage]) -> list[list[int]]:
    """The images' numbers in groups: the slides of a case that has one grade for all, and each other image alone."""
    groups: dict[object, list[int]] = defaultdict(list)
    for number, image in enumerate(images):
        source = image.source
        groups[name_key(source.case) if source.case and source.case_grade else number].append(number)
    return list(groups.values())

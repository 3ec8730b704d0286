"""Cases, and splits that keep each case whole."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.labels import Label
from gleason_jax.tables import name_key
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.lookalikes import lookalike_pairs
from gleason_jax.training.data.source import TRAIN


def case_numbers(images: Sequence[StoredImage]) -> np.ndarray:
    """Numbers each image's case. Images are one case if they share an ID or a file, or lack an ID and look alike.

    A case that lies in two splits is an error.
    """
    groups = DisjointSet(range(len(images)))
    first_with: dict[tuple[str, str], int] = {}
    for number, image in enumerate(images):
        groups.merge(number, first_with.setdefault(("file", image.fingerprint), number))
        if image.source.case:
            groups.merge(number, first_with.setdefault(("case", name_key(image.source.case)), number))
    lacks_case = np.array([not image.source.case for image in images])
    if lacks_case.any():
        for one, other in lookalike_pairs(lambda number: images[number].descriptor, lacks_case):
            groups.merge(one, other)
    cases = np.zeros(len(images), int)
    for case, members in enumerate(sorted(map(sorted, groups.subsets()))):
        cases[members] = case
        by_split = {images[number].source.split: images[number].source for number in members}
        if len(by_split) > 1:
            one, other, *_ = by_split.values()
            reason = f"case {one.case}" if one.case and one.case == other.case else "the same tissue"
            raise UsageError(
                f"{one.image} ({one.split}) and {other.image} ({other.split}) are {reason} but in two splits."
            )
    return cases


def train_split(images: Sequence[StoredImage]) -> list[StoredImage]:
    """Gives the images of the train split. Raises `UsageError` if there is none, or if a case is in two splits."""
    case_numbers(images)
    if training := [image for image in images if image.source.split == TRAIN]:
        return training
    raise UsageError("No image is in the train split.")


def assign_folds(
    images: Sequence[StoredImage], folds: int, seed: int, count: Callable[[StoredImage], np.ndarray] | None = None
) -> np.ndarray:
    """Each image's fold. Cases stay whole, and each data set's labels are spread as evenly as they allow.

    `count` takes the place of an image's own `label_counts`.
    """
    cases = case_numbers(images)
    if cases.max() + 1 < folds:
        raise UsageError(f"{folds} folds need at least {folds} cases, and the data has {cases.max() + 1}.")
    data_sets = 1 + max(image.source.data_set for image in images)
    counts = np.zeros((cases.max() + 1, data_sets, len(Label)))
    for case, image in zip(cases, images, strict=True):
        counts[case, image.source.data_set] += count(image) if count else image.label_counts
    # The root makes the number of cases count as well as their size.
    shares = np.sqrt(counts).reshape(len(counts), -1)
    shares /= np.maximum(shares.sum(0), 1e-9)
    shuffled = np.random.default_rng(seed).permutation(len(shares))
    load = np.zeros((folds, shares.shape[1]))
    members: dict[int, list[int]] = defaultdict(list)
    fold_of_case = np.zeros(len(shares), int)
    for case in shuffled[np.argsort(-shares[shuffled].max(1), kind="stable")]:
        fold = min(range(folds), key=lambda fold: (bool(members[fold]), load[fold] @ shares[case], len(members[fold])))
        load[fold] += shares[case]
        members[fold].append(case)
        fold_of_case[case] = fold
    return fold_of_case[cases]

"""How well a classifier's cells bear out the grades of slides, as one number that `tune` can lower."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gleason_jax.common.vocabulary import GP3
from gleason_jax.slides.labels import Label
from gleason_jax.training.bags.kinds import graded_together
from gleason_jax.training.bags.labelling import FOCUS_CELLS, classes_of, possible_scores
from gleason_jax.training.bags.rounds import Classifier
from gleason_jax.training.data.cell_store import StoredImage

# Reports are sometimes wrong, so no one slide may cost more than this probability does.
_LEAST_CHANCE = 0.01


def grade_loss(classify: Classifier, images: Sequence[StoredImage]) -> float:
    """The cross-entropy of three questions about each graded slide or case: has it tumor, GP4 or worse, and GP5?

    The classifier answers with the mean of its three surest cells. Each question counts alike, and so do the slides
    for which the answer is yes and those for which it is no. A question that a grade leaves open is not asked.
    """
    losses = defaultdict(list)
    for numbers in graded_together(images):
        source = images[numbers[0]].source
        stated = source.case_grade or source.grade
        assert stated
        worst = [max(classes_of(score)) for score in possible_scores(stated)] if stated.group else [Label.NON_TUMOR]
        surest = np.max([_surest(classify(images[number])) for number in numbers], axis=0)
        for pattern, chance in enumerate(surest, GP3):
            if (is_there := min(worst) >= pattern) or max(worst) < pattern:
                losses[pattern, is_there].append(-np.log(max(chance if is_there else 1 - chance, _LEAST_CHANCE)))
    return float(np.mean([np.mean(some) for some in losses.values()]))


def _surest(probabilities: np.ndarray) -> np.ndarray:
    """For each pattern, the probability of it or a worse one in the cells where that is highest."""
    at_least = probabilities[:, ::-1].cumsum(1)[:, ::-1][:, GP3:]
    return np.sort(at_least, axis=0)[-FOCUS_CELLS:].mean(0)

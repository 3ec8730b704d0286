"""From the probabilities of a case's patches to the case's call."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import CLASSES, GP3
from gleason_jax.grading import isup

Probabilities = Mapping[str, float]


@dataclass(frozen=True)
class CasePrediction:
    """A model's answer for all the patches of a case."""

    # One of the model's classes, or `None` if a vote is tied.
    call: str | None
    # The mean over the patches. For a Gleason case with tumor, over those of the called pattern.
    probabilities: dict[str, float]
    # How many patches have each class as their likeliest.
    votes: dict[str, int]
    patches_disagree: bool
    # From a Gleason model only. A non-tumor case has no score, and group 0.
    gleason_score: str | None = None
    grade_group: int | None = None


def predict_case(patches: Sequence[Probabilities], vote: bool = False) -> CasePrediction:
    """Calls a case from each of its patches' probabilities by class.

    A Gleason case is tumor if any patch is. Its call is the commonest pattern among the tumor patches, and its score
    is by the ISUP rule: two benign patches and one of GP4 are GP4, 4+4. A case of any other classes is called by the
    mean over its patches or, with `vote`, by their majority.
    """
    if not patches:
        raise UsageError("A case needs at least one patch.")
    by_mean = mean_prediction(patches)
    if by_mean.probabilities.keys() == set(CLASSES):
        return _by_tumor_patches(patches, by_mean)
    if vote:
        leaders = [name for name, count in by_mean.votes.items() if count == max(by_mean.votes.values())]
        return replace(by_mean, call=leaders[0] if len(leaders) == 1 else None)
    return by_mean


def mean_prediction(patches: Sequence[Probabilities]) -> CasePrediction:
    """Calls a case by the mean of all its patches' probabilities, whatever the classes."""
    mean, votes = _mean(patches), dict(Counter(map(likeliest, patches)))
    return CasePrediction(likeliest(mean), mean, votes, patches_disagree=len(votes) > 1)


def likeliest(probabilities: Probabilities) -> str:
    """The class with the highest probability."""
    return max(probabilities, key=probabilities.__getitem__)


def _by_tumor_patches(patches: Sequence[Probabilities], by_mean: CasePrediction) -> CasePrediction:
    patterns = dict(zip((3, 4, 5), CLASSES[GP3:], strict=True))
    counts = np.array([by_mean.votes.get(name, 0) for name in patterns.values()])
    if not (score := isup.gleason_score(counts / max(counts.sum(), 1))):
        return replace(by_mean, grade_group=0)
    primary, secondary = score
    return replace(
        by_mean,
        call=patterns[primary],
        probabilities=_mean([patch for patch in patches if likeliest(patch) == patterns[primary]]),
        gleason_score=f"{primary}+{secondary}",
        grade_group=isup.grade_group(score),
    )


def _mean(patches: Sequence[Probabilities]) -> dict[str, float]:
    return {name: float(np.mean([patch[name] for patch in patches])) for name in patches[0]}

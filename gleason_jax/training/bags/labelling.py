"""From a classifier's opinion of a bag's cells to labels that agree with the bag's grade.

The bag loss is the ordinary cell loss against these labels, so it serves any cell classifier.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gleason_jax.common.vocabulary import GP3, NON_TUMOR
from gleason_jax.slides.labels import Label
from gleason_jax.tables.grades import GRADE_GROUPS, Score, StatedGrade

# The smallest focus that a tumor grade is taken to promise.
FOCUS_CELLS = 3
# The second pattern's share of the two: at least, at most, and before any cell has been classified.
_LEAST_SECOND, _MOST_SECOND, _USUAL_SECOND = 0.1, 0.45, 0.3
# A pattern that a score need not name, such as GP3 in 4+5, is at most this share of the tumor.
_MOST_UNNAMED = 0.3
# Tumor labels may hold one benign cell in so many. With more, each round teaches the next to take more of them.
_CELLS_FOR_A_FALSE_ONE = 10
# A cell passes for benign if it is no more tumor-like than this share of the cells known to be benign.
_PLAINLY_BENIGN = 0.5
# Fewer plainly benign cells than this share of a tumor slide may well be tumor that the classifier misses.
_LEAST_BENIGN = 0.25
# Rough odds among the scores of one Grade Group. They only settle what the cells leave open.
_ODDS = {(3, 5): 0.1, (5, 3): 0.03, (5, 4): 0.2, (5, 5): 0.2}
_PATTERN_OF_GP3 = 3


@dataclass(frozen=True)
class Bag:
    """What is known of some cells as a whole."""

    grade: StatedGrade | None
    # For all but the highest slide of a graded case, which may be milder or benign.
    is_upper_bound: bool = False
    least_tumor_share: float = 0.0
    # A pathologist's GP3, GP4 and GP5 shares of the tumor.
    pattern_shares: tuple[float, ...] | None = None


def possible_scores(grade: StatedGrade) -> list[Score]:
    """The scores that a tumor grade allows, the commonest first. GG4 gives 4+4, 3+5 and 5+3."""
    if grade.score:
        return [grade.score]
    groups = (4, 5) if grade.is_4_or_5 else (grade.group,)
    return sorted((s for s, group in GRADE_GROUPS.items() if group in groups), key=lambda s: -_ODDS.get(s, 1))


def classes_of(score: Score) -> tuple[int, int]:
    """The classes of a score's first and second pattern."""
    return score[0] - _PATTERN_OF_GP3 + GP3, score[1] - _PATTERN_OF_GP3 + GP3


def tumor_odds(probabilities: np.ndarray) -> np.ndarray:
    """Each cell's log odds of tumor, which keep their order where the probability has rounded to 1."""
    return _log(probabilities[:, GP3:].sum(1)) - _log(probabilities[:, NON_TUMOR])


def guess_labels(cells: int, bag: Bag, generator: np.random.Generator) -> np.ndarray:
    """Labels before there is a classifier: every cell is tumor, with a pattern drawn from the score.

    Many are wrong, but benign slides show the same benign tissue rightly labelled, so only tumor comes to stand out.
    """
    if bag.grade is None:
        return np.full(cells, Label.TUMOR, np.uint8)
    scores = possible_scores(bag.grade)
    first, second = classes_of(scores[generator.choice(len(scores), p=_chances(scores))])
    is_second = generator.permutation(cells) < math.ceil(_USUAL_SECOND * cells)
    return np.where(is_second, second, first).astype(np.uint8)


def infer_labels(probabilities: np.ndarray, bag: Bag, benign_odds: np.ndarray) -> np.ndarray:
    """A `Label` for each of `[n, 4]` probabilities. Doubtful cells stay unlabelled.

    `benign_odds` are the sorted `tumor_odds` that the same classifier gives to cells known to be benign.
    """
    odds = tumor_odds(probabilities)
    ranked = np.argsort(-odds, kind="stable")
    found = _clear_tumor_count(odds[ranked], benign_odds)
    promised = 0 if bag.is_upper_bound else max(FOCUS_CELLS, math.ceil(bag.least_tumor_share * len(odds)))
    labels = np.full(len(odds), Label.UNLABELLED, np.uint8)
    is_benign = (odds < 0) & (odds <= np.quantile(benign_odds, _PLAINLY_BENIGN))
    # Where the classifier misses the promised tumor, what it takes for benign is not to be trusted either.
    if found >= promised and is_benign.mean() >= _LEAST_BENIGN:
        labels[is_benign] = Label.NON_TUMOR
    if len(tumor := ranked[: max(found, promised)]):
        labels[tumor] = _patterns(_log(probabilities[tumor]), bag)
    return labels


def support(probabilities: np.ndarray, grade: StatedGrade) -> float:
    """How surely a slide holds a focus of each pattern of `grade`, as a log probability. It picks a case's highest."""
    surest = _log(np.sort(probabilities, axis=0)[-FOCUS_CELLS:].mean(0))
    return max(float(surest[list(classes_of(score))].sum()) for score in possible_scores(grade))


def _clear_tumor_count(falling_odds: np.ndarray, benign_odds: np.ndarray) -> int:
    """How many of the most tumor-like cells to take, going down as long as few of those gained are false.

    The false ones are estimated from the benign cells, so this holds however the classifier is calibrated.
    """
    false = len(falling_odds) * (1 - np.searchsorted(benign_odds, falling_odds) / len(benign_odds))
    gains = np.arange(1, len(falling_odds) + 1) - _CELLS_FOR_A_FALSE_ONE * false
    return int(np.argmax([0, *gains[falling_odds > 0]]))


def _patterns(log_p: np.ndarray, bag: Bag) -> np.ndarray:
    """The likeliest patterns of tumor cells under any score that the grade allows."""
    if bag.grade is None or (bag.is_upper_bound and bag.grade.group > 1):
        return np.full(len(log_p), Label.TUMOR)
    scores = possible_scores(bag.grade)
    options = [_patterns_for(log_p, score, bag.pattern_shares) for score in scores]
    return options[int(np.argmax([fit for _, fit in options] + np.log(_chances(scores))))][0]


def _patterns_for(log_p: np.ndarray, score: Score, shares: Sequence[float] | None) -> tuple[np.ndarray, float]:
    """The likeliest labels that the ISUP rule gives this score, and the mean log probability of the named ones."""
    first, second = classes_of(score)
    labels = np.full(len(log_p), first)
    named = np.arange(len(log_p))
    if second == Label.GP5 != first or (first, second) == (Label.GP5, Label.GP4):
        # The second pattern is the highest other one, so a milder third may go unnamed.
        (third,) = {Label.GP3, Label.GP4, Label.GP5} - {first, second}
        lead = log_p[:, third] - log_p[:, [first, second]].max(1)
        count = min(int(np.count_nonzero(lead > 0)), int(_MOST_UNNAMED * len(log_p)))
        unnamed, named = np.split(np.argsort(-lead, kind="stable"), [count])
        labels[unnamed] = Label.TUMOR
    if first != second:
        lead = log_p[named, second] - log_p[named, first]
        share = np.clip(np.mean(lead > 0), _LEAST_SECOND, _MOST_SECOND)
        if shares and (both := shares[first - GP3] + shares[second - GP3]):
            share = shares[second - GP3] / both
        count = min(max(1, round(share * len(named))), (len(named) - 1) // 2)
        labels[named[np.argsort(-lead, kind="stable")[:count]]] = second
    return labels, float(log_p[named, labels[named]].mean())


def _chances(scores: Sequence[Score]) -> np.ndarray:
    odds = np.array([_ODDS.get(score, 1.0) for score in scores])
    return odds / odds.sum()


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-30))

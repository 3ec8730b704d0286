"""Why a cell has its class, where that is not the likeliest one."""

import numpy as np

from gleason_jax.common.vocabulary import CLASSES, GP3, GP4, GP5, NON_TUMOR
from gleason_jax.grading.thresholds import Thresholds


def likeliest_classes(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """In a tie, a cell's own class counts as the likeliest."""
    is_own = probabilities[np.arange(len(classes)), classes] == probabilities.max(1)
    return np.where(is_own, classes, probabilities.argmax(1))


def reason_for(called: int, likeliest: int, thresholds: Thresholds) -> str:
    """The rule of `cell_classes` that decided, in a sentence. Empty if the likeliest class won."""
    if called == likeliest:
        return ""
    start = f"{CLASSES[likeliest][0].upper()}{CLASSES[likeliest][1:]} is likelier, but"
    if NON_TUMOR in (called, likeliest):
        limit = _percent(thresholds.non_tumor)
        if called == NON_TUMOR:
            return f"{start} a cell counts as tumor only if non-tumor is at most {limit}."
        return f"{start} a cell counts as tumor unless non-tumor is over {limit}."
    milder, severer = sorted((called, likeliest))
    share = {
        (GP3, GP4): thresholds.gp4_over_gp3,
        (GP3, GP5): thresholds.gp5_over_gp3,
        (GP4, GP5): thresholds.gp5_over_gp4,
    }[milder, severer]
    wins = "wins" if called == severer else "wins only"
    pair = f"{CLASSES[milder]} and {CLASSES[severer]} together"
    return f"{start} {CLASSES[severer]} {wins} with over {_percent(share)} of {pair}."


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"

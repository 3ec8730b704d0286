"""From a cell's probabilities to its class. The defaults are the paper's."""

from dataclasses import astuple, dataclass

import numpy as np

from gleason_jax.common.vocabulary import GP3, GP4, GP5, NON_TUMOR


@dataclass(frozen=True)
class Thresholds:
    non_tumor: float = 0.2
    gp4_over_gp3: float = 0.65
    gp5_over_gp3: float = 0.94
    gp5_over_gp4: float = 0.90

    def __post_init__(self) -> None:
        if not all(0 <= value <= 1 for value in astuple(self)):
            raise ValueError(f"Thresholds must lie in 0..1: {self}.")


def cell_classes(probabilities: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """Classes `[n]` for `[n, 4]`. Of the two likeliest patterns, the more severe wins only above its threshold.

    (0.1, 0.35, 0.55, 0) is GP3: GP4's share of the pair is 0.61, which is under 0.65.
    """
    least_likely = probabilities[:, GP3:].argmin(1)
    milder = np.array([GP4, GP3, GP3])[least_likely]
    severer = np.array([GP5, GP5, GP4])[least_likely]
    needed = np.array([thresholds.gp5_over_gp4, thresholds.gp5_over_gp3, thresholds.gp4_over_gp3])[least_likely]
    mild, severe = np.take_along_axis(probabilities, np.stack([milder, severer], axis=1), axis=1).T
    patterns = np.where(severe > needed * (mild + severe), severer, milder)
    return np.where(probabilities[:, NON_TUMOR] > thresholds.non_tumor, NON_TUMOR, patterns)

"""A whole small image, as a network gets it."""

import numpy as np

from gleason_jax.slides import stain
from gleason_jax.slides.glass import glass_color
from gleason_jax.slides.overview import read_overview
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide


def read_patch(
    slide: Slide, mpp: float, stain_target: stain.Density | None, glass: np.ndarray | None = None
) -> np.ndarray:
    """Reads a whole image as uint8 `[height, width, 3]`, with white glass and, given a target, that stain.

    `glass` is the color of its glass, if that has been found already.
    """
    width, height = (max(3, int(side / mpp + 1e-6)) for side in slide.size_um)
    patch = np.ascontiguousarray(
        read_squares(slide, mpp, np.zeros((1, 2), int), max(width, height))[:, :height, :width]
    )
    if glass is None:
        glass = glass_color(read_overview(slide))
    if stain_target:
        stain.normalize(patch, stain.normalization_table(stain.mean_density(patch, glass), glass, stain_target))
    elif (table := stain.balancing_table(glass)) is not None:
        stain.normalize(patch, table)
    return patch[0]

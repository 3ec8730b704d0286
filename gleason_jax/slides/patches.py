"""A whole small image, as a network gets it."""

import numpy as np

from gleason_jax import stain
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tiles import GLASS


def read_patch(slide: Slide, mpp: float, stain_target: stain.Density | None) -> np.ndarray:
    """A patch shows no bare glass to measure, so glass is taken to be white."""
    width, height = (max(3, int(side / mpp + 1e-6)) for side in slide.size_um)
    patch = np.ascontiguousarray(
        read_squares(slide, mpp, np.zeros((1, 2), int), max(width, height))[:, :height, :width]
    )
    if stain_target:
        glass = np.full(3, GLASS)
        stain.normalize(patch, stain.normalization_table(stain.mean_density(patch, glass), glass, stain_target))
    return patch[0]

"""The pixels that a network gets. Training and grading both read them here."""

import numpy as np

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.stain import normalize

_SHARPNESS_CELL_PX = 64
# Most cells of sharp scans lie above 0.2, and a Gaussian blur of 2 µm brings them to about 0.1.
_BLURRED_BELOW = 0.13
# Rounding and sensor noise stay however blurred the tissue is. In squared levels.
_NOISE = 2.0


def read_cells(slide: Slide, cells: np.ndarray, mpp: float, stain_table: np.ndarray | None) -> np.ndarray:
    """Reads uint8 `[n, s, s, 3]` at the `n` (row, column) of `cells`, with colors changed by `stain_table`."""
    cell_px = round(CELL_UM / mpp)
    pixels = read_squares(slide, mpp, cells[:, ::-1] * cell_px, cell_px)
    if stain_table is not None:
        normalize(pixels, stain_table)
    return pixels


def sharpness(pixels: np.ndarray) -> np.ndarray:
    """For each cell, how much green changes over 2 µm as a share of how much over 8 µm. Stain strength cancels out."""
    green, picked = pixels[..., 1], np.arange(_SHARPNESS_CELL_PX) * pixels.shape[1] // _SHARPNESS_CELL_PX
    lines = np.concatenate([green[:, picked[4::8]], green[:, :, picked[4::8]].swapaxes(1, 2)], axis=1)
    lines = lines.take(picked, 2).astype(np.float32)
    near, far = (np.square(lines[..., lag:] - lines[..., :-lag]).mean((1, 2)) for lag in (1, 4))
    return (near - _NOISE) / np.maximum(far - _NOISE, _NOISE)


def count_blurred(pixels: np.ndarray) -> int:
    return int(np.count_nonzero(sharpness(pixels) < _BLURRED_BELOW))

"""Stain normalization: estimated once a slide, applied to each pixel, the same in training and grading.

Each color's optical density is scaled so that the tissue's mean matches a target. Glass becomes
white, and there are no stain vectors to estimate, so no slide can make the estimate degenerate.
"""

import numpy as np
from PIL import Image

Density = tuple[float, float, float]

# Mean optical density (-ln of transmission) of red, green and blue in a medium H&E stain.
TYPICAL_HE: Density = (0.28, 0.62, 0.36)

_MIN_TISSUE_DENSITY = 0.1
# Beyond this a gain would amplify noise and not stain.
_MAX_GAIN = 3.0


def normalization_table(tissue_pixels: np.ndarray, glass: np.ndarray, target: Density) -> np.ndarray:
    """uint8 `[3, 256]`: the new value for each old one, from a slide's tissue `[..., 3]` and its glass color."""
    density = np.maximum(np.log((glass[:, None] + 1.0) / np.arange(1, 257)), 0)
    pixels = tissue_pixels.reshape(-1, 3)
    stained = pixels[density[1, pixels[:, 1]] > _MIN_TISSUE_DENSITY]
    mean = density[np.arange(3), stained].mean(0) if len(stained) else np.array(target)
    gain = np.clip(np.divide(target, np.maximum(mean, 1e-6)), 1 / _MAX_GAIN, _MAX_GAIN)
    return np.round(255 * np.exp(-density * gain[:, None])).astype(np.uint8)


def normalize(squares: np.ndarray, table: np.ndarray) -> None:
    """Rewrites contiguous uint8 `[n, h, w, 3]` in place."""
    entries = table.ravel().tolist()
    for start in range(0, len(squares), 64):
        rows = squares[start : start + 64].reshape(-1, *squares.shape[2:])
        rows[...] = Image.fromarray(rows).point(entries)

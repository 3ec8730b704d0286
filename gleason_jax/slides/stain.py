"""White balance and stain normalization: estimated once a slide, the same in training and grading.

Glass becomes white. If a model has a stain target, each color's optical density is also scaled so that the tissue's
mean matches it. There are no stain vectors to estimate, so no slide can make the estimate degenerate.
"""

import numpy as np
from PIL import Image

Density = tuple[float, float, float]

# Mean optical density (-ln of transmission) of red, green and blue in a medium H&E stain.
TYPICAL_HE: Density = (0.28, 0.62, 0.36)

MIN_TISSUE_DENSITY = 0.1
# Beyond this a gain would amplify noise and not stain.
MAX_GAIN = 3.0
_VALUES_AT_ONCE = 100_000


def mean_density(tissue_pixels: np.ndarray, glass: np.ndarray) -> Density:
    """Of the stained ones among a slide's tissue pixels `[..., 3]`, relative to its glass color."""
    density, pixels = _densities(glass), tissue_pixels.reshape(-1, 3)
    is_stained = pixels[:, 1] < np.count_nonzero(density[1] > MIN_TISSUE_DENSITY)
    if not is_stained.any():
        return TYPICAL_HE
    counts = np.stack([np.bincount(color[is_stained], minlength=256) for color in pixels.T])
    return tuple(np.average(density, 1, counts).tolist())


def normalization_table(mean: Density, glass: np.ndarray, target: Density) -> np.ndarray:
    """uint8 `[3, 256]`: the new value for each old one."""
    gain = np.clip(np.divide(target, np.maximum(mean, 1e-6)), 1 / MAX_GAIN, MAX_GAIN)
    return np.round(255 * np.exp(-_densities(glass) * gain[:, None])).astype(np.uint8)


def balancing_table(glass: np.ndarray) -> np.ndarray | None:
    """The table that only makes glass white, as a scanner's white balance would. `None` if it is white already."""
    if glass.min() == 255:
        return None
    ramp = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
    _whiten(ramp, glass)
    return ramp[0].T


def stain_traits(density: Density) -> np.ndarray:
    """Logarithms of a stain's strength, and of red's and blue's density relative to green's."""
    red, green, blue = np.log(np.maximum(density, 1e-3))
    return np.array([green, red - green, blue - green])


def _densities(glass: np.ndarray) -> np.ndarray:
    return np.maximum(np.log((glass[:, None] + 1.0) / np.arange(1, 257)), 0)


def normalize(squares: np.ndarray, table: np.ndarray) -> None:
    """Rewrites contiguous uint8 `[n, h, w, 3]` in place."""
    # A table that only balances is a product, which is four times as fast as looking values up.
    glass = table.argmax(1)
    if (balancing := balancing_table(glass)) is not None and np.array_equal(table, balancing):
        _whiten(squares, glass)
        return
    entries = table.ravel().tolist()
    for start in range(0, len(squares), 64):
        rows = squares[start : start + 64].reshape(-1, *squares.shape[2:])
        rows[...] = Image.fromarray(rows).point(entries)


def _whiten(images: np.ndarray, glass: np.ndarray) -> None:
    """Scales each color of contiguous uint8 `[n, ..., 3]` in place, so that `glass` and all above it become 255."""
    glass = np.maximum(glass, 1).astype(int)
    lines = images.reshape(-1, images.shape[-2] * 3)
    # Gains are in 256ths, rounded up.
    highest, gain = (np.tile(values, images.shape[-2]) for values in (glass.astype(np.uint8), -(-255 * 256 // glass)))
    step = _VALUES_AT_ONCE // lines.shape[1] + 1
    for start in range(0, len(lines), step):
        some = lines[start : start + step]
        some[...] = np.minimum(some, highest) * gain.astype(np.uint16) >> 8

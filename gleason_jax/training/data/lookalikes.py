"""Finding rescans and neighboring sections of one biopsy, where no case IDs say so."""

import numpy as np
from scipy import ndimage, sparse

from gleason_jax.slides.tissue import Tissue

_GRID = (48, 16)
_MIN_CORRELATION = 0.55
_MAX_SIZE_RATIO = 1.2
_ROWS_AT_ONCE = 1024


def describe_tissue(tissue: Tissue) -> np.ndarray:
    """The tissue's length and breadth, then its pattern of light and dark along those two axes.

    Position, angle and stain strength drop out, and so does the outline, which all needle cores share.
    """
    absorbed = np.maximum(tissue.glass_color[1] - tissue.thumbnails[..., 1].astype(np.float32), 0)
    is_stained = absorbed > 15
    cell, y, x = np.nonzero(is_stained)
    if len(cell) < 16:
        return np.empty(0)
    points = tissue.thumbnail_cells[cell] * absorbed.shape[1] + np.stack([y, x], axis=1)
    centered = points - points.mean(0)
    variances, axes = np.linalg.eigh(centered.T @ centered / len(points))
    extents = np.sqrt(variances[::-1] + 1)
    along = centered @ axes[:, ::-1] / extents
    counts, sums = (
        np.histogram2d(along[:, 0], along[:, 1], _GRID, [(-2.2, 2.2)] * 2, weights=weights)[0]
        for weights in (None, absorbed[is_stained])
    )
    local_mean = ndimage.gaussian_filter(sums, 3) / (ndimage.gaussian_filter(counts, 3) + 1e-9)
    pattern = ndimage.gaussian_filter((sums - local_mean * counts) / np.sqrt(np.maximum(counts, 1)), 0.6)
    return np.concatenate([extents, pattern.ravel() / (np.linalg.norm(pattern) + 1e-9)]).astype(np.float32)


def lookalike_pairs(descriptors: np.ndarray) -> sparse.coo_array:
    """`[n, n]`, nonzero where two slides show the same tissue, flipped or not."""
    sizes, patterns = np.log(descriptors[:, :2]), descriptors[:, 2:]
    grids = patterns.reshape(-1, *_GRID)
    flips = [grids[:, ::down, ::across].reshape(len(grids), -1) for down in (1, -1) for across in (1, -1)]
    rows = []
    for start in range(0, len(patterns), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        correlation = np.max([patterns[some] @ flipped.T for flipped in flips], axis=0)
        same_size = np.abs(sizes[some, None] - sizes).max(-1) < np.log(_MAX_SIZE_RATIO)
        rows.append(sparse.coo_array((correlation > _MIN_CORRELATION) & same_size))
    return sparse.vstack(rows, format="coo")

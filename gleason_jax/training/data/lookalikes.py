"""Finding rescans and neighboring sections of one biopsy, where no case IDs say so."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage

from gleason_jax.slides.tissue import Tissue

_GRID = (48, 16)
DESCRIPTOR_SIZE = 2 + math.prod(_GRID)
_MIN_CORRELATION = 0.55
_MAX_SIZE_RATIO = 1.2
_SLIDES_AT_ONCE, _CELLS_AT_ONCE = 512, 1024


def describe_tissue(tissue: Tissue) -> np.ndarray | None:
    """The tissue's length and breadth, then its pattern of light and dark along those two axes.

    Position, angle and stain strength drop out, and so does the outline, which all needle cores share.
    Gives `None` if there is next to no tissue.
    """
    # Sums of the products of y, x and 1.
    moments = sum((points.T @ points for points, _ in _stained_pixels(tissue)), np.zeros((3, 3)))
    if (count := moments[2, 2]) < 16:
        return None
    center = moments[2, :2] / count
    variances, axes = np.linalg.eigh(moments[:2, :2] / count - np.outer(center, center))
    extents = np.sqrt(variances[::-1] + 1)
    counts, sums = np.zeros((2, *_GRID))
    for points, absorbed in _stained_pixels(tissue):
        along = (points[:, :2] - center) @ axes[:, ::-1] / extents
        for total, weights in ((counts, None), (sums, absorbed)):
            total += np.histogram2d(along[:, 0], along[:, 1], _GRID, [(-2.2, 2.2)] * 2, weights=weights)[0]
    local_mean = ndimage.gaussian_filter(sums, 3) / (ndimage.gaussian_filter(counts, 3) + 1e-9)
    pattern = ndimage.gaussian_filter((sums - local_mean * counts) / np.sqrt(np.maximum(counts, 1)), 0.6)
    return np.concatenate([extents, pattern.ravel() / (np.linalg.norm(pattern) + 1e-9)]).astype(np.float32)


def _stained_pixels(tissue: Tissue) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The overview's stained pixels in batches: (y, x, 1) of each, and how much green it absorbs."""
    for start in range(0, len(tissue.thumbnails), _CELLS_AT_ONCE):
        some = slice(start, start + _CELLS_AT_ONCE)
        absorbed = tissue.glass_color[1] - tissue.thumbnails[some, ..., 1].astype(np.float32)
        cell, y, x = np.nonzero(absorbed > 15)
        places = tissue.thumbnail_cells[some][cell] * absorbed.shape[1] + np.stack([y, x], axis=1)
        yield np.column_stack([places, np.ones(len(places))]), absorbed[cell, y, x]


def lookalike_pairs(
    descriptor_of: Callable[[int], np.ndarray | None], is_doubtful: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Yields pairs of slides that show the same tissue, flipped or not, and of which at least one `is_doubtful`.

    Slides are numbered as in `is_doubtful`. Only a few hundred descriptors are in memory at once.
    """
    lengths = {n: float(found[0]) for n in range(len(is_doubtful)) if (found := descriptor_of(n)) is not None}
    by_length = sorted(lengths, key=lengths.__getitem__)
    blocks = [by_length[start : start + _SLIDES_AT_ONCE] for start in range(0, len(by_length), _SLIDES_AT_ONCE)]

    def descriptors(block: list[int]) -> np.ndarray:
        # Each is copied at once, since it may hold a file open.
        return np.stack([np.array(descriptor_of(number)) for number in block])

    for place, block in enumerate(blocks):
        own = descriptors(block)
        for others in blocks[place:]:
            if lengths[others[0]] > lengths[block[-1]] * _MAX_SIZE_RATIO:
                break
            if (is_wanted := is_doubtful[block, None] | is_doubtful[others]).any():
                rows, columns = np.nonzero(_look_alike(own, descriptors(others)) & is_wanted)
                yield from zip(np.take(block, rows).tolist(), np.take(others, columns).tolist(), strict=True)


def _look_alike(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Booleans `[len(some), len(others)]` for two stacks of descriptors."""
    grids = others[:, 2:].reshape(-1, *_GRID)
    flips = (grids[:, ::down, ::across].reshape(len(grids), -1) for down in (1, -1) for across in (1, -1))
    correlation = np.max([some[:, 2:] @ flipped.T for flipped in flips], axis=0)
    same_size = np.abs(np.log(some[:, None, :2]) - np.log(others[:, :2])).max(-1) < np.log(_MAX_SIZE_RATIO)
    return (correlation > _MIN_CORRELATION) & same_size

"""Keeps a patch's bare glass from the network.

A network takes glass for non-tumor, and sees it from the tissue nearby too, so it is not enough to leave glass out of
the mean. The patch is cut down to its tissue, and the glass that remains is covered with that tissue's mirror image.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.slides.colors import is_he
from gleason_jax.slides.tiles import GLASS

_MASK_MPP = 4
# Gaps this narrow, and enclosed ones this small, are lumens and clefts, which belong to the tissue.
_WIDEST_CLEFT_UM, _LARGEST_LUMEN_UM2 = 68, 400**2
_SLIVER_UM = 100
# The tissue's rim is part glass, and would show as a pale seam.
_RIM_UM = 8
# Each round doubles how many reflections a pixel can be from the tissue.
_MIRROR_ROUNDS = 6


def tissue_pixels(pixels: np.ndarray, mpp: float, tissue_cells: np.ndarray) -> np.ndarray:
    """Which pixels of a patch with white glass are tissue, as booleans `[height, width]`.

    Only the cells that `tissue_cells` marks, and their neighbors, are searched, which leaves out ink and dust.
    """
    step = round(_MASK_MPP / mpp)
    absorbed = GLASS - np.asarray(Image.fromarray(pixels).reduce(step), np.int16)
    is_stained = ndimage.uniform_filter(is_he(*np.moveaxis(absorbed, -1, 0)).astype(np.float32), 3) > 0.5
    near_cells = ndimage.binary_dilation(tissue_cells, np.ones((3, 3)))
    is_stained &= _enlarged(near_cells, CELL_UM // _MASK_MPP, is_stained.shape)
    closed = ndimage.grey_closing(is_stained, _WIDEST_CLEFT_UM // _MASK_MPP)
    holes, _ = ndimage.label(ndimage.binary_fill_holes(closed) & ~closed)
    is_small = np.bincount(holes.ravel()) * _MASK_MPP**2 <= _LARGEST_LUMEN_UM2
    return _enlarged(closed | ((holes > 0) & is_small[holes]), step, pixels.shape)


def square_without_glass(pixels: np.ndarray, is_tissue: np.ndarray, mpp: float, side_px: int) -> np.ndarray:
    """Extends the pixels down and right to a square, and covers all but the tissue with the tissue's mirror image.

    A sliver keeps its glass. It may be the wall of a wide benign gland, whose reflections look like small glands.
    """
    padding, step = (*((0, side_px - side) for side in is_tissue.shape), (0, 0)), round(_MASK_MPP / mpp)
    # The mask is made of blocks, and distances between those take a fraction of the time.
    blocks = is_tissue[::step, ::step]
    thickness_um = 2 * _MASK_MPP * ndimage.distance_transform_edt(np.pad(blocks, 1)).max()
    if thickness_um < _SLIVER_UM:
        return np.pad(pixels, padding, constant_values=GLASS)
    if not blocks.all():
        pixels = _mirrored(
            pixels, ndimage.binary_erosion(blocks, iterations=_RIM_UM // _MASK_MPP, border_value=1), step
        )
    return np.pad(pixels, padding, "symmetric")


def _mirrored(pixels: np.ndarray, kept_blocks: np.ndarray, step: int) -> np.ndarray:
    """Gives each pixel outside the kept blocks, of `step` px a side, the color of its reflection in the nearest one."""
    shape = height, width = pixels.shape[:2]
    is_kept = _enlarged(kept_blocks, step, shape)
    rows, columns = np.arange(height, dtype=np.int32)[:, None], np.arange(width, dtype=np.int32)
    nearest = ndimage.distance_transform_edt(~kept_blocks, return_distances=False, return_indices=True)
    top, left = (_enlarged(step * indices, step, shape) for indices in nearest)
    y, x = np.clip(rows, top, top + step - 1), np.clip(columns, left, left + step - 1)
    source = ((2 * y - rows).clip(0, height - 1) * width + (2 * x - columns).clip(0, width - 1)).ravel()
    # Behind thin tissue a reflection lands on glass again.
    astray = np.flatnonzero(~is_kept.take(source))
    for _ in range(_MIRROR_ROUNDS):
        source[astray] = onward = source.take(source.take(astray))
        astray = astray[~is_kept.take(onward)]
    source[astray] = y.take(source[astray]) * width + x.take(source[astray])
    return pixels.reshape(-1, 3).take(source, 0).reshape(pixels.shape)


def _enlarged(mask: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    return mask.repeat(factor, 0)[: shape[0]].repeat(factor, 1)[:, : shape[1]]

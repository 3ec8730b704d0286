"""A small picture of a slide's tissue, on the grid of its cells. It never holds a label or a macro image."""

import numpy as np
import simplejpeg

from gleason_jax.slides.overview import OVERVIEW_CELL_PX
from gleason_jax.slides.stain import normalize
from gleason_jax.slides.tiles import GLASS
from gleason_jax.slides.tissue import Tissue

_LARGEST_SIDE_PX = 4096


def picture_box(mask: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns of cells that the picture shows: the tissue's, and one more all around."""
    cells = np.argwhere(mask)
    (top, left), (bottom, right) = np.maximum(cells.min(0) - 1, 0), np.minimum(cells.max(0) + 2, mask.shape)
    return slice(int(top), int(bottom)), slice(int(left), int(right))


def tissue_picture(tissue: Tissue) -> bytes:
    """JPEG, at 8 µm/px unless that would be over 4,096 px."""
    places = tissue.thumbnail_cells - [side.start for side in picture_box(tissue.mask)]
    rows, columns = (places.max(0) + 1).tolist()
    step = 1
    while max(rows, columns) * OVERVIEW_CELL_PX > _LARGEST_SIDE_PX * step:
        step *= 2
    cell_px = OVERVIEW_CELL_PX // step
    thumbnails = tissue.thumbnails[:, ::step, ::step].copy()
    # Glass is made white, or the cells that were read would stand out from those that were not.
    if (table := tissue.stain_table(None)) is not None:
        normalize(thumbnails, table)
    canvas = np.full((rows, cell_px, columns, cell_px, 3), GLASS, np.uint8)
    canvas[places[:, 0], :, places[:, 1]] = thumbnails
    return simplejpeg.encode_jpeg(canvas.reshape(rows * cell_px, -1, 3), 90, colorsubsampling="420", fastdct=True)

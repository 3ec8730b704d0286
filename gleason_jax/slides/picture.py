"""A small picture of a slide's tissue, on the grid of its cells. It never holds a label or a macro image."""

import io

import numpy as np
from PIL import Image

from gleason_jax.slides.overview import OVERVIEW_CELL_PX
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
    canvas = np.full((rows, cell_px, columns, cell_px, 3), GLASS, np.uint8)
    # Glass is made white, or the cells that were read would stand out from those that were not.
    whitened = np.minimum(tissue.thumbnails[:, ::step, ::step] * (GLASS / tissue.glass_color).astype(np.float32), GLASS)
    canvas[places[:, 0], :, places[:, 1]] = whitened
    encoded = io.BytesIO()
    Image.fromarray(canvas.reshape(rows * cell_px, columns * cell_px, 3)).save(
        encoded, "JPEG", quality=88, subsampling=0
    )
    return encoded.getvalue()

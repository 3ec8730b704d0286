"""Some of an image's views as another lab might show them, from which a frozen teacher learns what to ignore."""

import functools
import zlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from gleason_jax.inference.devices import COMPILER_OPTIONS
from gleason_jax.training.augmentation import augment
from gleason_jax.training.data.boxes import Box
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.sheets import Sheet
from gleason_jax.training.loop import step_key
from gleason_jax.training.recipe import Augmentation, Teacher
from gleason_jax.training.teachers.views import view_corners, views_at_once

# More of one slide would tell little that is new.
_MOST_VIEWS = 64
_JPEG_BLOCK_PX = 16


def altered_cells(image: StoredImage, teacher: Teacher) -> np.ndarray:
    """The numbers, among the tissue cells, of those whose views are altered. They follow from the image's content."""
    generator, (_, of_cell) = np.random.default_rng(_seed(image)), view_corners(image, teacher.view_px)
    cells = generator.permutation(np.unique(of_cell, return_index=True)[1])
    return cells[: min(_MOST_VIEWS, int(len(cells) * teacher.head.share_encoded_again + generator.random()))]


def altered_views(image: StoredImage, teacher: Teacher) -> Iterator[np.ndarray]:
    """uint8 views of the `altered_cells`, a few at a time: zoomed, in any orientation, and with another look."""
    cells, at_once, view_px = altered_cells(image, teacher), views_at_once(), teacher.view_px
    (corners, of_cell), side = view_corners(image, view_px), view_px / teacher.cell_px
    # A patch is only enlarged, or glass would frame it.
    powers = np.random.default_rng([_seed(image), 1]).uniform(-1, 1, len(cells))
    spans = side * (1 + teacher.stage.sampling.zoom) ** (np.minimum(powers, 0) if image.source.is_patch else powers)
    boxes = [
        Box(top + (side - span) / 2, left + (side - span) / 2, span, span)
        for (top, left), span in zip(corners[of_cell[cells]].tolist(), spans.tolist(), strict=True)
    ]
    for start in range(0, len(boxes), at_once):
        views = np.stack([box.pixels(image.for_teacher, view_px, view_px) for box in boxes[start : start + at_once]])
        seed = np.array([_seed(image), start], np.uint32)
        altered = _altered(teacher.head.augmentation, seed, views.take(range(at_once), 0, mode="wrap"))
        yield np.asarray(altered)[: len(views)]


def _seed(image: StoredImage) -> int:
    return zlib.crc32(image.fingerprint.encode())


@functools.partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)
def _altered(settings: Augmentation, seed: jax.Array, views: jax.Array) -> jax.Array:
    count, side = views.shape[:2]
    before = -side % _JPEG_BLOCK_PX // 2
    padded = jnp.pad(views, ((0, 0), (before, before), (before, before), (0, 0)), "symmetric")
    # Each view is a sheet of one tile.
    one_tile = np.zeros((count, 2, 2), np.int32)
    sheets = Sheet(padded, one_tile, one_tile, one_tile, one_tile)  # type: ignore[arg-type]
    pixels = augment(step_key(seed), sheets, settings).pixels
    return jnp.round(pixels[:, before : before + side, before : before + side]).astype(jnp.uint8)

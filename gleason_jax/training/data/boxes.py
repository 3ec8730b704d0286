"""Cutting a rectangle of any size and angle out of a stored image."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.pixel_files import PixelFile

# In cells, for the pixels that interpolation reads beyond a turned box.
_MARGIN = 1 / 16


class Box(NamedTuple):
    """A rectangle in cells, which is then turned about its middle by `angle`, in radians."""

    top: float
    left: float
    height: float
    width: float
    angle: float = 0.0

    def pixels(self, image: StoredImage, height_px: int, width_px: int) -> np.ndarray:
        """uint8 `[height_px, width_px, 3]`."""
        if self.angle:
            return self._turned(image, image.pixels, GLASS, (width_px, height_px), Image.Resampling.BICUBIC)
        pixels = image.crop(image.pixels, *self[:4], GLASS)
        if pixels.shape[:2] == (height_px, width_px):
            return pixels
        return np.asarray(Image.fromarray(pixels).resize((width_px, height_px), Image.Resampling.BICUBIC))

    def values(self, image: StoredImage, blocks: np.ndarray, fill: int) -> np.ndarray:
        """The box's part of the image's labels or the like, `[cells, s, s]`, at their own scale."""
        if not self.angle:
            return image.crop(blocks, *self[:4], fill)
        size = round(self.width * blocks.shape[1]), round(self.height * blocks.shape[1])
        return self._turned(image, blocks, fill, size, Image.Resampling.NEAREST)

    def _turned(
        self,
        image: StoredImage,
        blocks: np.ndarray | PixelFile,
        fill: int,
        size: tuple[int, int],
        resample: Image.Resampling,
    ) -> np.ndarray:
        # All is in (x, y), and in the pixels of `blocks`.
        scale, cosine, sine = blocks.shape[1], math.cos(self.angle), math.sin(self.angle)
        sides = np.array([[cosine, -sine], [sine, cosine]]) * (self.width * scale, self.height * scale)
        middle = np.array([self.left + self.width / 2, self.top + self.height / 2]) * scale
        reach = np.abs(sides).sum(1) / 2 + _MARGIN * scale
        first, last = np.floor(middle - reach), np.ceil(middle + reach)
        (left, top), (width, height) = (first / scale).tolist(), ((last - first) / scale).tolist()
        around = image.crop(blocks, top, left, height, width, fill)
        to_source = np.column_stack([sides / size, middle - first - sides.sum(1) / 2]).ravel().tolist()
        return np.asarray(Image.fromarray(around).transform(size, Image.Transform.AFFINE, to_source, resample))

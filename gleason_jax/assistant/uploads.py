"""A reader's file, as the picture that a case keeps."""

import hashlib
import io
from dataclasses import dataclass

import imagecodecs
import numpy as np

from gleason_jax.assistant.explaining import MAX_PICTURE_PIXELS, refusing_bad_patches
from gleason_jax.slides.formats import SlideFile, open_picture, open_small_file
from gleason_jax.slides.pixel_size import believed
from gleason_jax.slides.reading import read_box


@dataclass(frozen=True)
class Upload:
    # PNG, JPEG or WebP, which browsers show.
    image: bytes
    decoded: SlideFile
    stated_mpp: float | None

    @property
    def digest(self) -> bytes:
        """The same for the same pixels, whatever the file's name, format or metadata."""
        pixels = np.ascontiguousarray(self.decoded.levels[0].read_tile(0, 0, (1, 1)))
        return hashlib.sha256(pixels.data).digest()


def read_upload(content: bytes) -> Upload:
    """A TIFF becomes a PNG with square pixels, without the label that it may hold. Raises `UsageError`."""
    with refusing_bad_patches():
        if (file := open_small_file(io.BytesIO(content), MAX_PICTURE_PIXELS)).reader == "Pillow":
            return Upload(content, file, None)
        mpp, level = believed(file.stated_mpp), file.levels[0]
        step = np.divide(max(mpp), mpp) if mpp else np.ones(2)
        pixels = read_box(level, step, np.zeros(2, int), np.maximum(level.size_px / step, 1).astype(int))
        png = bytes(imagecodecs.png_encode(pixels, level=1))
        return Upload(png, open_picture(io.BytesIO(png)), max(mpp) if mpp else None)


def media_type(image: bytes) -> str:
    """Of a picture that a case keeps."""
    return {b"\x89P": "image/png", b"\xff\xd8": "image/jpeg", b"RI": "image/webp"}[image[:2]]

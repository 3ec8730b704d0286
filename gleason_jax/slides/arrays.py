"""Pixels in memory as a slide file, so that they take the same way as any other slide."""

import hashlib
import itertools
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.tiles import as_rgb8

_TILE_PX = 512
_CHANNELS = (3, 4)
# Glass and pale tissue are near white, so a slide's brightest value tells its scale.
_DIMMEST_SHARE = 1 / 8


def is_image(value: object) -> bool:
    """True for a PIL image, and for any array of numbers. An array or a column of paths is none."""
    if hasattr(value, "__array__") and hasattr(value, "dtype"):
        # PyTorch's types have no kind, and all hold numbers.
        return getattr(value.dtype, "kind", "f") not in "OSTU"
    return isinstance(value, Image.Image)


class ArraySlide:
    """An image that was checked to be RGB or RGBA of a known scale. `name` stands for it in messages."""

    def __init__(self, image: Any, name: str) -> None:
        self.name = name
        self._samples = self._channels_last(np.asarray(self._in_color(image)))
        self._white = self._find_white()

    def write(self, path: Path) -> Path:
        """An uncompressed TIFF that states no pixel size."""
        shape, tile = (*self._samples.shape[:2], 3), (_TILE_PX, _TILE_PX)
        tifffile.imwrite(path, self._tiles(), shape=shape, dtype=np.uint8, tile=tile, photometric="rgb", metadata=None)
        return path

    def keep_in(self, folder: Path, taken: Collection[Path]) -> Path:
        """Writes it under a name made from its pixels, so that it replaces no other slide and is graded only once."""
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            with (written := self.write(Path(scratch, "array.tif"))).open("rb") as file:
                stem = f"array-{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
            stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            path = next(path for one in stems if (path := folder / f"{one}.tif") not in taken)
            return path if path.exists() else written.replace(path)

    def _in_color(self, image: Any) -> Any:
        if not isinstance(image, Image.Image) or (Image.getmodebase(image.mode) == "L" and image.mode != "P"):
            return image
        return image.convert("RGBA" if image.has_transparency_data else "RGB")

    def _channels_last(self, samples: np.ndarray) -> np.ndarray:
        shape = samples.shape
        if samples.ndim == 3 and samples.size:
            if shape[2] in _CHANNELS:
                return samples
            if shape[0] in _CHANNELS:
                return np.moveaxis(samples, 0, 2)
        if samples.ndim == 2 or (samples.ndim == 3 and (shape[2] in (1, 2) or shape[0] == 1)):
            cause = "It seems to be grayscale, and grading needs the colors of H&E."
        elif samples.ndim == 4:
            cause = "If it holds several images, give list(array)."
        else:
            cause = "It must be [height, width, 3] in RGB, or have alpha as a fourth channel, or its channels first."
        raise UsageError(f"The shape of {self.name} is {shape}. {cause}")

    def _find_white(self) -> int:
        dtype = self._samples.dtype
        if dtype == np.uint8:
            return 255
        if dtype.kind not in "iuf":
            raise UsageError(f"The values of {self.name} are {dtype}. Give uint8 from 0 to 255.")
        low, high = self._samples.min(), self._samples.max()
        for white in (1, 255) if dtype.kind == "f" else (255, 65_535):
            if low >= 0 and white * _DIMMEST_SHARE < high <= white:
                return white
        raise UsageError(
            f"The values of {self.name} are {dtype} from {low:g} to {high:g}, so it is not clear what white is. "
            "Give uint8 from 0 to 255, or floats from 0 to 1, without any normalization."
        )

    def _tiles(self) -> Iterator[np.ndarray]:
        """Converted one at a time, so that a large array is never copied."""
        height, width, channels = self._samples.shape
        for top, left in itertools.product(range(0, height, _TILE_PX), range(0, width, _TILE_PX)):
            tile = self._samples[top : top + _TILE_PX, left : left + _TILE_PX]
            if tile.dtype.kind == "f":
                tile = np.rint(tile * np.float32(255 / self._white))
            bits = 16 if self._white > 255 else 8
            yield as_rgb8(tile.astype(f"uint{bits}", copy=False), bits, "straight" if channels == 4 else None)

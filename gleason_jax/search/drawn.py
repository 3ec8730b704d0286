"""Small drawn slides, to try a search with a teacher without data. They are drawings, not tissue."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from gleason_jax.common.files import replacing

SLIDES = 16

_MPP = 2
_SIZE_PX, _MARGIN_PX = (768, 384), 64
_GLASS, _CYTOPLASM, _NUCLEUS = (243, 243, 244), (190, 140, 196), (86, 52, 134)


def draw_slides(folder: Path) -> Path:
    """Writes the slides that are not there yet, each a case of its own, and gives the table that lists them."""
    names = [f"{number}.tiff" for number in range(SLIDES)]
    for number, name in enumerate(names):
        if not (folder / name).exists():
            with replacing(folder / name) as scratch:
                resolution = (1e4 / _MPP,) * 2
                tifffile.imwrite(scratch, _drawing(number), resolution=resolution, resolutionunit="centimeter")
    with replacing(table := folder / "slides.csv") as scratch:
        scratch.write_text("\n".join(["slide,case", *(f"{name},{Path(name).stem}" for name in names)]))
    return table


def _drawing(seed: int) -> np.ndarray:
    """A strip of stroma, in colors of its own. Glands set in before the middle, and get smaller and more crowded."""
    generator, (width, height) = np.random.default_rng(seed), 2 * np.array(_SIZE_PX)
    grain = Image.fromarray(generator.integers(0, 256, (height // 10, width // 4), np.uint8))
    fibers = np.asarray(grain.resize((width, height), Image.Resampling.BICUBIC))[..., None] / 255
    image = Image.fromarray(((214, 130, 176) + fibers * (26, 70, 44)).astype(np.uint8))
    pen = ImageDraw.Draw(image)

    def oval(center: np.ndarray, radii: np.ndarray, color: tuple[int, int, int]) -> None:
        pen.ellipse(np.r_[center - radii, center + radii].tolist(), color)

    for center in generator.uniform(0, (width, height), (1500, 2)):
        oval(center, generator.uniform(1.2, 3.5, 2), _NUCLEUS)
    left, (wall, nucleus, least) = 0.4 * width, generator.uniform((12, 2.2, -0.6), (24, 3.6, 0))
    while left < width:
        crowding = least + (1 - least) * left / width
        radius, pitch = 70 - 56 * crowding, (70 - 56 * crowding) * (3.4 - 1.7 * crowding)
        for top in np.arange(generator.uniform(0, pitch), height, pitch):
            center = (left, top) + generator.uniform(-0.2, 0.2, 2) * pitch
            oval(center, radii := radius * generator.uniform(0.75, 1.25, 2), _CYTOPLASM)
            oval(center, np.maximum(radii - wall, 0), _GLASS)
            for angle in np.linspace(0, 2 * np.pi, round(radius * 0.6), endpoint=False):
                place = center + (radii - 5) * (np.cos(angle), np.sin(angle)) + generator.normal(0, 1.5, 2)
                oval(place, nucleus * generator.uniform(0.8, 1.2, 2) + crowding, _NUCLEUS)
        left += pitch
    powers = np.exp(generator.uniform(-0.4, 0.4) + generator.uniform(-0.15, 0.15, (3, 1)))
    image = image.point(np.rint(255 * np.linspace(0, 1, 256) ** powers).astype(int).ravel().tolist())
    slide = Image.new("RGB", tuple(side + 2 * _MARGIN_PX for side in _SIZE_PX), _GLASS)  # type: ignore[arg-type]
    slide.paste(image.filter(ImageFilter.GaussianBlur(0.7)).reduce(2), (_MARGIN_PX, _MARGIN_PX))
    return np.asarray(slide)

"""Labelled squares of the starter's training data, and sheets made of them, with and without glass."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.labels import Label
from gleason_jax.slides.patches import read_patch
from gleason_jax.slides.reading import read_squares

# Model-labelled patterns for tumor that came without one. A row with a box holds for that part of its image.
PATTERNS = Path(__file__).with_name("starter_patterns.csv")

# At 2 µm/px. A sheet is 2 × 2 groups, and a group is 2 × 2 tiles or one seamless view.
TILE_PX, GROUP_PX, SHEET_PX = 96, 192, 384
_PANDA_SQUARE_UM = 256
_LABELS = {"non-tumor": Label.NON_TUMOR, "GP3": Label.GP3, "GP4": Label.GP4, "GP5": Label.GP5, "tumor": Label.TUMOR}
_CLASS_SHARES = {Label.NON_TUMOR: 0.42, Label.GP3: 0.19, Label.GP4: 0.22, Label.GP5: 0.1, Label.TUMOR: 0.07}
# Within a class.
_SOURCE_WEIGHTS = {
    "karolinska": 1.0,
    "radboud": 1.0,
    "tolkach_regions": 0.7,
    "tolkach_tiles": 0.5,
    "zurich_patches": 0.5,
    "tolkach_patches": 0.25,
    "colon_tiles": 0.25,
}
SOURCES = tuple(_SOURCE_WEIGHTS)
_SEAMLESS_SHARE, _GLASS_SHARE = 0.4, 0.25
# Of the sheets, those that are cut to one band. Its cells have no neighbors on either side, as in a thin core.
_CORE_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Square:
    """Tissue of one label, at 1 µm/px."""

    pixels: np.ndarray
    label: Label
    source: str
    slide: str


class Draft(NamedTuple):
    """A sheet before its colors change. All but `pixels` and `bare` have a value for each point of the logit map."""

    pixels: np.ndarray
    # Booleans for each pixel: where glass will replace the tissue.
    bare: np.ndarray
    # Which view a point belongs to, and that view's `Label` and its source's place in `SOURCES`.
    views: np.ndarray
    labels: np.ndarray
    sources: np.ndarray


def read_labelled_squares(data: Path) -> list[Square]:
    """All of the starter's training data, with the model-labelled patterns."""
    return [*panda_squares(data / "panda_mosaics"), *(one for name in SOURCES[2:] for one in _patches(data, name))]


def _rows(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def panda_squares(folder: Path) -> Iterator[Square]:
    """The labelled squares that a folder of mosaics was assembled from."""
    by_slide = defaultdict(list)
    for row in _rows(folder / "patches.csv"):
        by_slide[row["slide"]].append(row)
    for row in _rows(folder / "slides.csv"):
        own = by_slide[row["slide"]]
        with open_slide(folder / row["slide"]) as slide:
            corners = np.array([(int(one["x"]), int(one["y"])) for one in own]) * slide.mpp
            side = int(_PANDA_SQUARE_UM * min(1, *slide.mpp))
            for one, pixels in zip(own, read_squares(slide, 1, corners.round().astype(int), side), strict=True):
                yield Square(pixels, _LABELS[one["label"]], row["site"], row["slide"])


def _patches(data: Path, source: str) -> Iterator[Square]:
    patterns = defaultdict(list)
    for row in _rows(PATTERNS):
        patterns[row["image"]].append(row)
    for row in _rows(data / source / "patches.csv"):
        name = f"{source}/{row['image']}"
        with open_slide(data / name, mpp=float(row["mpp"])) as slide:
            pixels = read_patch(slide, 1, None)
        for part in patterns.get(name, [row]):
            left, top, right, bottom = (
                int(part[side]) if part.get(side) else None for side in ("left", "top", "right", "bottom")
            )
            # Resampling blends the outermost pixels with the glass beyond them.
            yield Square(pixels[top:bottom, left:right][1:-1, 1:-1], _LABELS[part["label"]], source, name)


class Drafter:
    """Draws a class, then a source, then a slide, then one of its squares."""

    def __init__(self, squares: Sequence[Square], seed: int) -> None:
        self.squares, self.random = squares, np.random.default_rng(seed)
        counts = Counter((one.label, one.slide) for one in squares)
        weights = np.array([counts[one.label, one.slide] ** -0.6 for one in squares])
        labels, sources = np.array([one.label for one in squares]), np.array([one.source for one in squares])
        for label, share in _CLASS_SHARES.items():
            for source in np.unique(sources[labels == label]):
                pool = (labels == label) & (sources == source)
                weights[pool] *= _SOURCE_WEIGHTS[source] / weights[pool].sum()
            weights[labels == label] *= share / (weights[labels == label].sum() or 1)
        self.chances = weights / weights.sum()

    def draft(self) -> Draft:
        pixels, bare = np.empty((SHEET_PX, SHEET_PX, 3), np.uint8), np.zeros((SHEET_PX, SHEET_PX), bool)
        facts = np.empty((3, SHEET_PX // STRIDE, SHEET_PX // STRIDE), np.int32)
        is_core = self.random.random() < _CORE_SHARE
        for number, (top, left, side) in enumerate(self._layout(is_core)):
            square = self.squares[self.random.choice(len(self.squares), p=self.chances)]
            place = np.s_[top : top + side, left : left + side]
            pixels[place] = self._view(square.pixels, side)
            if self.random.random() < _GLASS_SHARE:
                bare[place] = self._glass(side)
            points = facts[:, top // STRIDE :, left // STRIDE :][:, : side // STRIDE, : side // STRIDE]
            points[:] = np.reshape((number, square.label, SOURCES.index(square.source)), (3, 1, 1))
        return Draft(pixels, self._glass(SHEET_PX) if is_core else bare, *facts)

    def as_jpeg(self, pixels: np.ndarray) -> np.ndarray:
        """Half of the sheets are compressed. Scanners compress finer pixels than these, so the quality is high."""
        if self.random.random() < 0.5:
            return pixels
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=int(self.random.integers(70, 98)))
        return np.asarray(Image.open(file))

    def _layout(self, is_core: bool) -> Iterator[tuple[int, int, int]]:
        for row, column in np.ndindex(2, 2):
            side = GROUP_PX if is_core or self.random.random() < _SEAMLESS_SHARE else TILE_PX
            for down, across in np.ndindex(GROUP_PX // side, GROUP_PX // side):
                yield row * GROUP_PX + down * side, column * GROUP_PX + across * side, side

    def _view(self, pixels: np.ndarray, side: int) -> np.ndarray:
        """At any angle, zoomed by up to a fifth, and mirrored where the square ends."""
        fine, size = 2 * side, np.array(pixels.shape[1::-1])
        angle, zoom = self.random.uniform(0, 2 * np.pi), np.exp(self.random.uniform(-0.2, 0.2))
        middle = size / 2 + self.random.uniform(-0.5, 0.5, 2) * np.maximum(size - fine, 20)
        reach = int(fine * zoom * 0.71) + 2
        x, y = ((np.arange(-reach, reach) + int(at)) % (2 * length) for at, length in zip(middle, size, strict=True))
        around = pixels[np.minimum(y, 2 * size[1] - 1 - y)].take(np.minimum(x, 2 * size[0] - 1 - x), 1)
        cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
        matrix = cos, -sin, reach - side * (cos - sin), sin, cos, reach - side * (sin + cos)
        view = Image.fromarray(around).transform((fine, fine), Image.Transform.AFFINE, matrix, Image.Resampling.NEAREST)
        return np.asarray(view.reduce(2))

    def _glass(self, side: int) -> np.ndarray:
        """All but a band of tissue with wavy edges, 100 to 400 µm wide."""
        angle = self.random.uniform(0, 2 * np.pi)
        y, x = np.indices((side, side), np.float32) - side / 2
        across, along = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        across += self.random.uniform(0, 4) * np.sin(along / self.random.uniform(4, 20))
        edge = self.random.uniform(0, 0.3) * side
        return (across > edge) | (across < edge - self.random.uniform(50, 200))

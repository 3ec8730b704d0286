"""Random patches from within outlines, each of one of two classes."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.annotations import UNCLASSIFIED
from gleason_jax.slides.labels import Label, parse_label, plain_name
from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.classifier.settings import Selection
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.source import DataOptions

_TUMOR = (Label.GP3, Label.GP4, Label.GP5, Label.TUMOR)
_PLACEMENT_TRIES = 8


class Patch(NamedTuple):
    """A training example, or a batch of them: uint8 RGB pixels, and whether they are of the first class."""

    pixels: np.ndarray
    is_first_class: np.ndarray


def with_class_labels(options: DataOptions, classes: Sequence[str]) -> DataOptions:
    """Extends the options so that an outline that is named after a class, or not at all, is read as tumor."""
    named = [UNCLASSIFIED, *(name for name in classes if parse_label(name, {}) is None)]
    return replace(
        options, labels={**options.labels, **{name: "tumor" for name in named if name not in options.labels}}
    )


@dataclass(frozen=True, eq=False)
class OutlinedArea:
    """All of an image that is of one class."""

    image: StoredImage
    class_index: int
    labels: tuple[Label, ...]

    @property
    def cell_count(self) -> int:
        return sum(self.image.label_counts[label] for label in self.labels)

    def patch(self, number: int, settings: Selection) -> Patch:
        """Cuts a patch at a random place, which is always the same for the same `number`.

        Of a few places that are tried, it takes the one that lies most within the region.
        """
        chance = random.Random(f"{settings.seed}/{self.image.fingerprint}/{self.class_index}/{number}")
        span, best = settings.patch_px / self.image.cell_px, (-1.0, 0.0, 0.0)
        cells = self.image.cells[self.image.is_tissue & np.isin(self.image.cell_labels, self.labels)]
        for _ in range(_PLACEMENT_TRIES):
            top, left = (place + chance.random() - span / 2 for place in cells[chance.randrange(len(cells))].tolist())
            labels = self.image.crop(self.image.labels, top, left, span, span, Label.UNLABELLED)
            if (best := max(best, (float(np.isin(labels, self.labels).mean()), top, left)))[0] == 1:
                break
        return Patch(self.image.crop(self.image.pixels, *best[1:], span, span, GLASS), np.array(self.class_index == 0))


def find_regions(image: StoredImage, classes: Sequence[str]) -> list[OutlinedArea]:
    """Finds the image's region of each class that it shows.

    A class such as `tumor` or `GP4` is found by the labels. Any other is the slide's diagnosis, within its tumor.
    """
    source, own = image.source, [parse_label(name, {}) for name in classes]
    diagnosis, names = plain_name(source.diagnosis or source.label or ""), list(map(plain_name, classes))
    if None in own and diagnosis not in names and np.isin(image.cell_labels, _TUMOR).any():
        problem = f"the diagnosis '{source.diagnosis or source.label}'" if diagnosis else "no diagnosis"
        raise UsageError(f"{source.image} has {problem}. A table's diagnosis column must give {' or '.join(classes)}.")
    regions = [
        OutlinedArea(image, index, _TUMOR if label is None or label == Label.TUMOR else (label,))
        for index, label in enumerate(own)
        if label is not None or names[index] == diagnosis
    ]
    if not (regions := [region for region in regions if region.cell_count]):
        raise UsageError(f"{source.image} has no outlined tissue of {' or '.join(classes)}.")
    return regions


@dataclass(frozen=True)
class PatchSampler:
    """Draws a class, a slide, and one of that slide's patches, in one of eight orientations."""

    regions: Sequence[OutlinedArea]
    settings: Selection
    seed: int

    @functools.cached_property
    def _by_class(self) -> list[list[OutlinedArea]]:
        return [[region for region in self.regions if region.class_index == index] for index in (0, 1)]

    def __call__(self, index: int) -> Patch:
        chance = random.Random(f"{self.seed}/{index}")
        region = chance.choice(self._by_class[index % 2])
        pixels, is_first_class = region.patch(chance.randrange(self.settings.patches_per_slide), self.settings)
        return Patch(np.rot90(pixels[:: chance.choice((1, -1))], chance.randrange(4)), is_first_class)

"""A patch's probabilities and class activation maps, from either kind of model."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.special import softmax

from gleason_jax.assistant.case_call import likeliest
from gleason_jax.assistant.without_glass import square_without_glass, tissue_pixels
from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.folded_densenet import FoldedDenseNet
from gleason_jax.models.classifier import MAX_PATCH_PX, Classifier
from gleason_jax.models.folder import STARTER, load_any_model
from gleason_jax.networks.xception.architecture import STRIDE
from gleason_jax.slides.formats import open_slide, open_small_file
from gleason_jax.slides.patches import read_patch
from gleason_jax.slides.pixel_size import check_fallback
from gleason_jax.slides.reading import check_resolution
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tissue import find_patch_tissue

MAX_PICTURE_PIXELS = 25_000_000
MIN_PATCH_PX = 2 * STRIDE
# Patches are extended to one of these sides, so that few shapes are compiled.
_SIDES_PX = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, MAX_PATCH_PX)
_MIN_TISSUE_PX = STRIDE**2


@dataclass(frozen=True, eq=False)
class Explanation:
    """A model's answer for one patch: each class's probability, and where in the patch the evidence for it lies.

    `activations` is `[classes, rows, columns]`, an even grid over all of `pixels`, with places of at most 32 × 32 px.
    It is zero on bare glass, and its mean over the patch is each class's logit less its bias.
    """

    probabilities: dict[str, float]
    logits: np.ndarray
    activations: np.ndarray
    # uint8 RGB at the model's pixel size, with its glass made white.
    pixels: np.ndarray

    @property
    def call(self) -> str:
        """The likeliest class."""
        return likeliest(self.probabilities)

    @property
    def maps(self) -> np.ndarray:
        """`[classes, rows, columns]`: the evidence for each class, from 0 up to that class's probability."""
        evidence = np.maximum(self.activations, 0)
        peaks = np.maximum(evidence.max((1, 2)), 1e-12)
        return evidence * (np.array(list(self.probabilities.values())) / peaks)[:, None, None]


@contextmanager
def refusing_bad_patches() -> Iterator[None]:
    """Turns what the slide readers raise into a `UsageError` about a patch."""
    try:
        yield
    except SlideError as error:
        raise UsageError(str(error).replace("The slide", "The patch")) from error


class Explainer:
    """A loaded patch classifier or Gleason model; by default the starter. Threads may share it."""

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        self.model = loaded = load_any_model(STARTER if model is None else Path(model))
        if not loaded.settings.trained:
            raise UsageError(f"The model in {model} has random weights, so its answers would mean nothing.")
        self.classes: tuple[str, ...] = loaded.settings.classes
        self._running = threading.Lock()
        if isinstance(loaded, Classifier):
            # One sigmoid output is a softmax over the logit and zero. The second class's map is the first's, negated.
            network, sign = FoldedDenseNet(loaded.weights), np.array([1, -1])
            self._logit_map = lambda square: network.logit_maps(square[None])[0, ..., None] * sign
            self._bias, self._temperature = loaded.weights["head.bias"] * sign, 2
        else:
            loaded.settings.check_xception()
            self._logit_map = Engine(loaded, "window").logit_map
            self._bias, self._temperature = np.mean([member["head.bias"] for member in loaded.members], axis=0), 1

    def explain(self, patch: str | os.PathLike[str] | BinaryIO, mpp: float | None = None) -> Explanation:
        """Classifies a patch, given as a small image's path or as an open file, and maps the evidence.

        `mpp` is the µm per pixel of a patch that states none. A patch that cannot be used raises `UsageError`.
        """
        check_fallback(mpp)
        with refusing_bad_patches():
            if isinstance(patch, str | os.PathLike):
                with open_slide(Path(patch), mpp) as slide:
                    return self.explain_slide(slide)
            return self.explain_slide(open_small_file(patch, MAX_PICTURE_PIXELS).slide(mpp))

    def explain_slide(self, slide: Slide) -> Explanation:
        """Classifies an opened patch by its tissue alone. A patch that cannot be used raises `SlideError`."""
        settings = self.model.settings
        self._check_size(*slide.size_um)
        check_resolution(slide, settings.mpp)
        if (tissue := find_patch_tissue(slide)).is_other_stain:
            raise SlideError("The patch is not stained with H&E.")
        pixels = read_patch(slide, settings.mpp, settings.stain_target, tissue.glass_color)
        if np.count_nonzero(is_tissue := tissue_pixels(pixels, settings.mpp, tissue.mask)) < _MIN_TISSUE_PX:
            raise SlideError("The patch shows no stained tissue, or too little to judge: only glass, ink or specks.")
        shares = _tissue_shares(is_tissue)
        activations = (self._tissue_logits(pixels, is_tissue, shares.shape) - self._bias[:, None, None]) * shares
        activations /= shares.mean()
        if not np.isfinite(logits := activations.mean((1, 2)) + self._bias).all():
            raise SlideError("The network's output is not finite; the model's weights are at fault.")
        probabilities = dict(zip(self.classes, softmax(logits / self._temperature).tolist(), strict=True))
        return Explanation(probabilities, logits, activations, pixels)

    def _tissue_logits(self, pixels: np.ndarray, is_tissue: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Runs the network on the box around the tissue, and returns `[classes, *shape]` on the whole patch's grid."""
        (box,) = ndimage.find_objects(is_tissue.view(np.uint8))
        side = next(side for side in _SIDES_PX if side >= max(is_tissue[box].shape))
        square = square_without_glass(pixels[box], is_tissue[box], self.model.settings.mpp, side)
        with self._running:
            logit_map = self._logit_map(square).astype(np.float64)
        centers_px = [
            (np.arange(count) + 0.5) * side_px / count - span.start
            for count, side_px, span in zip(shape, is_tissue.shape, box, strict=True)
        ]
        places = np.stack(np.meshgrid(*centers_px, indexing="ij")) / STRIDE - 0.5
        planes = np.moveaxis(logit_map, -1, 0)
        return np.stack([ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in planes])

    def warm_up(self) -> None:
        """Compiles the network for a common size of patch, so that the first user does not wait for it."""
        self._logit_map(np.zeros((512, 512, 3), np.uint8))

    def _check_size(self, width: float, height: float) -> None:
        low, high = (side * self.model.settings.mpp for side in (MIN_PATCH_PX, MAX_PATCH_PX))
        if not low <= min(width, height) <= max(width, height) <= high:
            raise SlideError(
                f"The patch is {width:,.0f} × {height:,.0f} µm; each side must be {low:,.0f} to {high:,.0f} µm."
            )


def _tissue_shares(is_tissue: np.ndarray) -> np.ndarray:
    """How much of each place of the map is tissue."""
    rows, columns = (-(-side // STRIDE) for side in is_tissue.shape)
    return np.asarray(Image.fromarray(is_tissue.astype(np.float32)).resize((columns, rows), Image.Resampling.BOX))

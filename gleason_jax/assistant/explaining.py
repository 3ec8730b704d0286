"""A patch's probabilities and class activation maps, from either kind of model."""

import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy.special import softmax

from gleason_jax.errors import SlideError, UsageError
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.folded_densenet import FoldedDenseNet
from gleason_jax.models.classifier import MAX_PATCH_PX, Classifier
from gleason_jax.models.folder import STARTER, load_any_model
from gleason_jax.networks.architecture import STRIDE
from gleason_jax.slides.formats import open_picture, open_slide
from gleason_jax.slides.patches import read_patch
from gleason_jax.slides.pixel_size import check_fallback
from gleason_jax.slides.reading import check_resolution
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tiles import GLASS

MAX_PICTURE_PIXELS = 25_000_000
MIN_PATCH_PX = 2 * STRIDE
# Patches are padded with glass to one of these, so that few shapes are compiled.
_SIDES_PX = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, MAX_PATCH_PX)
_MIN_STAINED_SHARE, _MIN_CHROMA = 0.03, 12


@dataclass(frozen=True, eq=False)
class Explanation:
    """`activations` is `[classes, rows, columns]`, a value for each 32 × 32 px of `pixels`.

    Its mean over the patch is each class's logit less its bias.
    """

    probabilities: dict[str, float]
    logits: np.ndarray
    activations: np.ndarray
    # uint8 RGB at the model's pixel size, as the network saw it.
    pixels: np.ndarray

    @property
    def call(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def maps(self) -> np.ndarray:
        """The evidence for each class, from 0 up to that class's probability."""
        evidence = np.maximum(self.activations, 0)
        peaks = np.maximum(evidence.max((1, 2)), 1e-12)
        return evidence * (np.array(list(self.probabilities.values())) / peaks)[:, None, None]


@dataclass(frozen=True)
class CasePrediction:
    # `None` if the vote is tied.
    call: str | None
    # The mean over the patches.
    probabilities: dict[str, float]
    votes: dict[str, int]

    @property
    def patches_disagree(self) -> bool:
        return len(self.votes) > 1


def predict_case(patches: Sequence[Mapping[str, float]], vote: bool = False) -> CasePrediction:
    """From each patch's probabilities. The call is by their mean or, with `vote`, by the majority of patches."""
    if not patches:
        raise UsageError("A case needs at least one patch.")
    mean = {name: float(np.mean([patch[name] for patch in patches])) for name in patches[0]}
    votes = Counter(max(patch, key=patch.__getitem__) for patch in patches)
    leaders = [name for name, count in votes.items() if count == max(votes.values())]
    by_vote = leaders[0] if len(leaders) == 1 else None
    return CasePrediction(by_vote if vote else max(mean, key=mean.__getitem__), mean, dict(votes))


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
            self._logit_map = Engine(loaded, "window").logit_map
            self._bias, self._temperature = np.mean([member["head.bias"] for member in loaded.members], axis=0), 1

    def explain(self, patch: str | os.PathLike[str] | BinaryIO, mpp: float | None = None) -> Explanation:
        """`patch` is a small image's path, or an open PNG or JPEG. `mpp` is for one that states no pixel size.

        A patch that cannot be used raises `UsageError`.
        """
        check_fallback(mpp)
        try:
            if isinstance(patch, str | os.PathLike):
                with open_slide(Path(patch), mpp) as slide:
                    return self.explain_slide(slide)
            return self.explain_slide(
                open_picture(patch, MAX_PICTURE_PIXELS, lambda size: self._check_size(size, mpp)).slide(mpp)
            )
        except SlideError as error:
            raise UsageError(str(error).replace("The slide", "The patch")) from error

    def explain_slide(self, slide: Slide) -> Explanation:
        settings = self.model.settings
        self._check_size(slide.size_um, 1)
        check_resolution(slide, settings.mpp)
        pixels = read_patch(slide, settings.mpp, settings.stain_target)
        if np.mean(np.ptp(pixels[::8, ::8], axis=-1) > _MIN_CHROMA) < _MIN_STAINED_SHARE:
            raise SlideError("The patch shows no stained tissue.")
        (height, width, _), side = pixels.shape, next(side for side in _SIDES_PX if side >= max(pixels.shape))
        square = np.pad(pixels, ((0, side - height), (0, side - width), (0, 0)), constant_values=GLASS)
        with self._running:
            logit_map = self._logit_map(square)
        # Places that are mostly padding are left out.
        kept = logit_map[: int(height / STRIDE + 0.5), : int(width / STRIDE + 0.5)].astype(np.float64)
        if not np.isfinite(logits := kept.mean((0, 1))).all():
            raise SlideError("The network's output is not finite; the model's weights are at fault.")
        probabilities = dict(zip(self.classes, softmax(logits / self._temperature).tolist(), strict=True))
        return Explanation(probabilities, logits, np.moveaxis(kept - self._bias, -1, 0), pixels)

    def warm_up(self, side_px: int = 512) -> None:
        self._logit_map(np.zeros((side_px, side_px, 3), np.uint8))

    def _check_size(self, size_px: tuple[float, float], mpp: float | None) -> None:
        low, high = (side * self.model.settings.mpp for side in (MIN_PATCH_PX, MAX_PATCH_PX))
        if mpp and not low <= min(size_px) * mpp <= max(size_px) * mpp <= high:
            width, height = (side * mpp for side in size_px)
            raise SlideError(
                f"The patch is {width:,.0f} × {height:,.0f} µm; each side must be {low:,.0f} to {high:,.0f} µm."
            )

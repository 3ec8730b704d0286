"""An engine that stops before the head, and gives what the head would read."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gleason_jax.inference.backends import Backend, Maps
from gleason_jax.inference.engine import CellOutputs, Engine, middle_cell
from gleason_jax.models.model import ModelSettings
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture


class FeatureEngine(Engine):
    """In its outputs, each member's features stand in place of its logits."""

    @staticmethod
    def features(outputs: CellOutputs) -> np.ndarray:
        """Float32 `[cells, members × channels]`. Members are side by side, because their channels are unrelated."""
        return np.hstack(list(outputs.logits))

    def _choose_backend(self, settings: ModelSettings) -> Backend:
        if not isinstance(settings.architecture, Architecture):
            return _FeatureBackend(super()._choose_backend(settings), None)
        headless = settings.model_copy(update={"architecture": replace(settings.architecture, classes=0)})
        return _FeatureBackend(super()._choose_backend(headless), settings.cell_px)


@dataclass(frozen=True)
class _FeatureBackend:
    inner: Backend
    # Of an Xception without a head. `None` for a vision transformer, whose features are its textures.
    cell_px: int | None

    def prepare(self, weights: Weights) -> Any:
        return self.inner.prepare(weights)

    def run(self, weights: Any, pixels: jax.Array, neighbors: jax.Array, count: jax.Array) -> Maps:
        last, textures = self.inner.run(weights, pixels, neighbors, count)
        if self.cell_px is None:
            return Maps(textures, textures)
        # Averaged on the device, because these maps are hundreds of times as large as logits.
        features = middle_cell(last, pixels.shape[1], self.cell_px).mean((1, 2), jnp.float32, keepdims=True)
        return Maps(features, features[..., :1])

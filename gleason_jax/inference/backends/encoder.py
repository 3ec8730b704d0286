"""A vision transformer with its head, which sees each cell's view by itself."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import Precision
from gleason_jax.inference.backends import Maps
from gleason_jax.networks.vit.architecture import EncoderArchitecture
from gleason_jax.networks.vit.module import VisionTransformer
from gleason_jax.networks.weights import Weights


@dataclass(frozen=True)
class EncoderBackend:
    """Its maps have one place, and their textures are the features that the head reads."""

    architecture: EncoderArchitecture
    precision: Precision

    def __post_init__(self) -> None:
        if self.precision not in ("float32", "bfloat16"):
            raise UsageError(f"A vision transformer does not run in {self.precision}. Use bfloat16 or float32.")

    def prepare(self, weights: Weights) -> Weights:
        return dict(weights)

    def run(self, weights: Weights, pixels: jax.Array, neighbors: jax.Array, count: jax.Array) -> Maps:
        architecture = self.architecture
        encoder = VisionTransformer(architecture.encoder, architecture.encoder_weights(weights), self.precision)
        features = encoder.pooled(pixels, architecture.readout)[:, None, None]
        return Maps(jnp.matmul(features, weights["head.kernel"], precision="highest") + weights["head.bias"], features)

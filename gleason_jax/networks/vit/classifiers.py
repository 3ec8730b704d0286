"""A cell classifier made of an encoder and a head."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.networks.network import Network, at_cell_px
from gleason_jax.networks.vit.architecture import EncoderArchitecture, Readout
from gleason_jax.networks.vit.module import VisionTransformer
from gleason_jax.networks.weights import Weights


class EncoderClassifier(Network):
    """Classifies each cell from a view about it.

    `encoder` has the weights of `architecture.encoder`, and `options` are those of `VisionTransformer`. The head is
    linear, and starts at zero. `seed` decides which paths are dropped.
    """

    def __init__(self, architecture: EncoderArchitecture, encoder: Weights, seed: int = 0, **options: Any) -> None:
        self.architecture, self.encoder = architecture, VisionTransformer(architecture.encoder, encoder, **options)
        self.head = nnx.Linear(
            architecture.features, len(CLASSES), kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0)
        )
        # Flax sets this in `train` and `eval`.
        self.deterministic = True
        self.seed_and_calls = nnx.Variable(jnp.array([seed, 0], jnp.uint32))

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        """Logits `[n, rows, columns, classes]`. `tissue` gives the grid of cells, and hides nothing."""
        views = self._views(pixels, tissue)
        return self.of_views(jax.lax.collapse(views, 0, 3)).reshape(*views.shape[:3], -1)

    def fine_map(self, pixels: jax.Array, tissue: jax.Array) -> jax.Array:
        """The head on each quarter of a view's tokens. One that reads more than their mean gives all four the same."""
        if self.architecture.readout != Readout(blocks=(self.architecture.encoder.depth,), statistics=("mean",)):
            return self(pixels, tissue).repeat(2, 1).repeat(2, 2)
        count, rows, columns = tissue.shape
        logits = self.head(self.encoder(jax.lax.collapse(self._views(pixels, tissue), 0, 3)).patch_tokens)
        # Doubled, so that a middle row and column are shared out.
        side = logits.shape[1]
        quarters = logits.repeat(2, 1).repeat(2, 2).reshape(count, rows, columns, 2, side, 2, side, -1).mean((4, 6))
        return quarters.swapaxes(2, 3).reshape(count, 2 * rows, 2 * columns, -1)

    def _views(self, pixels: jax.Array, tissue: jax.Array | None) -> jax.Array:
        """`[n, rows, columns, view_px, view_px, 3]`."""
        cell_px, view_px, margin = self.architecture.cell_px, self.architecture.view_px, self.architecture.margin_px
        rows, columns = tissue.shape[1:] if tissue is not None else (side // cell_px for side in pixels.shape[1:3])
        sheets = at_cell_px(pixels, (rows, columns), cell_px)
        padded = jnp.pad(sheets, ((0, 0), (margin, margin), (margin, margin), (0, 0)), "symmetric")
        tops, lefts = (range(0, cells * cell_px, cell_px) for cells in (rows, columns))
        views = jnp.stack([padded[:, y : y + view_px, x : x + view_px] for y in tops for x in lefts], axis=1)
        return views.reshape(len(pixels), rows, columns, *views.shape[2:])

    def of_views(self, views: jax.Array) -> jax.Array:
        """From `[n, view_px, view_px, 3]` to logits `[n, classes]`."""
        key = None
        if not self.deterministic:
            seed, calls = self.seed_and_calls[...]
            key = jax.random.fold_in(jax.random.key(seed), calls)
            self.seed_and_calls[...] = jnp.stack([seed, calls + 1])
        return self.head(self.encoder.pooled(views, self.architecture.readout, key))

    def member(self) -> Weights:
        """The weights as a model folder holds them."""
        weights = self.weights()
        return {name: weights[name] for name in self.architecture.weight_shapes()}

    @classmethod
    def of_member(cls, architecture: EncoderArchitecture, member: Weights, dtype: DTypeLike) -> Self:
        """The network of a model folder's `member`."""
        network = cls(architecture, architecture.encoder_weights(member), dtype=dtype)
        nnx.update(network.head, {name: jnp.asarray(member[f"head.{name}"]) for name in ("kernel", "bias")})
        return network

"""Cell classifiers made of an encoder: the whole of it with a head, or a head alone on its stored features."""

import jax
import jax.numpy as jnp
from flax import nnx

from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.networks.network import NORM_MOMENTUM, Network, at_cell_px
from gleason_jax.networks.vit.module import VisionTransformer


class EncoderClassifier(Network):
    """Classifies each cell from a view of `view_px` about it, in which the cell is `cell_px` wide.

    The head is linear, on the mean of the patch tokens, and starts at zero. `seed` decides which paths are dropped.
    """

    def __init__(self, encoder: VisionTransformer, cell_px: int, view_px: int, seed: int = 0) -> None:
        self.encoder, self.cell_px, self.view_px = encoder, cell_px, view_px
        self.head = _zero_head(encoder.config.width)
        # Flax sets this in `train` and `eval`.
        self.deterministic = True
        self.seed_and_calls = nnx.Variable(jnp.array([seed, 0], jnp.uint32))

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        """Logits `[n, rows, columns, classes]`. `tissue` gives the grid of cells, and hides nothing."""
        rows, columns = tissue.shape[1:] if tissue is not None else (side // self.cell_px for side in pixels.shape[1:3])
        margin = (self.view_px - self.cell_px) // 2
        sheets = at_cell_px(pixels, (rows, columns), self.cell_px)
        padded = jnp.pad(sheets, ((0, 0), (margin, margin), (margin, margin), (0, 0)), "symmetric")
        tops, lefts = (range(0, cells * self.cell_px, self.cell_px) for cells in (rows, columns))
        views = jnp.stack([padded[:, y : y + self.view_px, x : x + self.view_px] for y in tops for x in lefts], axis=1)
        return self.of_views(jax.lax.collapse(views, 0, 2)).reshape(len(pixels), rows, columns, -1)

    def of_views(self, views: jax.Array) -> jax.Array:
        """From `[n, view_px, view_px, 3]` to logits `[n, classes]`."""
        key = None
        if not self.deterministic:
            seed, calls = self.seed_and_calls[...]
            key = jax.random.fold_in(jax.random.key(seed), calls)
            self.seed_and_calls[...] = jnp.stack([seed, calls + 1])
        return self.head(self.encoder(views, key).mean_patch_token)


class FeatureHead(Network):
    """A linear classifier of standardized features."""

    def __init__(self, features: int) -> None:
        self.norm = nnx.BatchNorm(features, momentum=NORM_MOMENTUM, rngs=nnx.Rngs(0))
        self.head = _zero_head(features)

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        """From features `[n, features]`, in place of pixels, to logits `[n, classes]`."""
        return self.head(self.norm(pixels.astype(jnp.float32)))


def _zero_head(features: int) -> nnx.Linear:
    return nnx.Linear(features, len(CLASSES), kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))

"""What the training loop can train."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from gleason_jax.networks.weights import Weights

# Low enough for the running statistics to settle within a short fine-tuning.
NORM_MOMENTUM = 0.95


class Network(nnx.Module):
    """A network that gives a map of logits, and whose weights are named arrays."""

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        """From RGB `[n, h, w, 3]` in 0..255 to logits `[n, h / 32, w / 32, classes]`.

        `tissue` is `[n, rows, columns]` booleans on a grid of cells; the network sees only those.
        """
        raise NotImplementedError

    def fine_map(self, pixels: jax.Array, tissue: jax.Array) -> jax.Array:
        """The logits with at least 2 × 2 places a cell. Their mean over a cell is the same."""
        return self(pixels, tissue)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable[...]) for name, variable in self._variables().items()}

    def load_weights(self, weights: Weights) -> None:
        for name, variable in self._variables().items():
            variable.set_value(jnp.asarray(weights[name].astype(variable.dtype)))

    def _variables(self) -> dict[str, nnx.Variable]:
        found = ((".".join(map(str, path)), node) for path, node in nnx.iter_graph(self))
        return {name.removeprefix("layers."): node for name, node in found if isinstance(node, nnx.Variable)}


def upsampled(grid: jax.Array, like: jax.Array) -> jax.Array:
    """`[n, rows, columns]` or `[n, rows, columns, c]` repeated to the height and width of `like`, with a last axis."""
    grid = grid.reshape(*grid.shape[:3], -1)
    return grid.repeat(like.shape[1] // grid.shape[1], 1).repeat(like.shape[2] // grid.shape[2], 2)


def at_cell_px(pixels: jax.Array, grid: tuple[int, ...], cell_px: int) -> jax.Array:
    """Sheets `[n, h, w, 3]` of `grid` rows and columns of cells, resampled so that a cell is `cell_px` wide."""
    shape = len(pixels), grid[0] * cell_px, grid[1] * cell_px, 3
    return pixels if pixels.shape == shape else jnp.clip(jax.image.resize(pixels, shape, "cubic"), 0, 255)

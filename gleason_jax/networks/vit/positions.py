"""Learned positions, resampled to another grid as PyTorch's bicubic `interpolate` does it."""

import jax
import jax.numpy as jnp
import numpy as np

# PyTorch's cubic has this slope without antialiasing. With it, it has -0.5, as JAX's always does.
SLOPE = -0.75


def resampled(positions: jax.Array, rows: int, columns: int, antialias: bool) -> jax.Array:
    """From `[learned rows, learned columns, width]` to `[rows, columns, width]`."""
    if antialias:
        return jax.image.resize(positions, (rows, columns, positions.shape[2]), "cubic")
    down, across = _cubic_matrix(positions.shape[0], rows), _cubic_matrix(positions.shape[1], columns)
    return jnp.einsum("ri,cj,ijw->rcw", down, across, positions, precision="highest")


def _cubic_matrix(old: int, new: int) -> np.ndarray:
    """`[new, old]` weights of the four nearest samples. Beyond an edge, the last sample is repeated."""
    centers = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)
    distance = np.abs(centers - taps)
    near, far = np.polyval([SLOPE + 2, -SLOPE - 3, 0, 1], distance), SLOPE * np.polyval([1, -5, 8, -4], distance)
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), np.where(distance <= 1, near, far))
    return matrix

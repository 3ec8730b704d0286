"""Arithmetic on planes of color, and on the tiles that their sheets are made of."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Tiles:
    """`numbers` is `Sheet.tiles`, the tile of each half cell. `width_px` is the sheets'."""

    numbers: jax.Array
    width_px: int

    @property
    def shape(self) -> tuple[int, int]:
        """The sheets, and the most tiles that one can have."""
        count, rows, columns = self.numbers.shape
        return count, rows * columns // 4

    def spread(self, by_tile: jax.Array) -> jax.Array:
        """From `[channels, *shape]` to planes in which each pixel has its tile's value."""
        count, _, columns = self.numbers.shape
        by_half_cell, side = by_tile[:, jnp.arange(count)[:, None, None], self.numbers], self.width_px // columns
        return jax.lax.optimization_barrier(by_half_cell.repeat(side, 3)).repeat(side, 2)

    def means(self, planes: jax.Array) -> jax.Array:
        """From planes to `[channels, *shape]`, with 0 for the tiles that a sheet does not have."""
        count, rows, columns = self.numbers.shape
        side = self.width_px // columns
        by_half_cell = planes.reshape(-1, count, rows, side, columns, side).mean((3, 5))
        members = jax.nn.one_hot(self.numbers, self.shape[1])
        return jnp.einsum("knrc,nrct->knt", by_half_cell, members) / jnp.maximum(members.sum((1, 2)), 1)


def mixed(x: jax.Array, matrix: np.ndarray) -> jax.Array:
    """Each pixel's three values, as a row, times a 3 × 3 matrix."""
    # Written out, it fuses with its neighbors; a 3 × 3 matrix product would not.
    first, second, third = (
        plane * row.reshape(3, 1, 1, 1) for plane, row in zip(x, matrix.astype(np.float32), strict=True)
    )
    return first + second + third


def blurred(x: jax.Array, step: int = 1) -> jax.Array:
    """The mean of 3 × 3 pixels that lie `step` apart."""
    padded = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), (0, 0), (step, step), (step, step)), "edge"))
    rows = (padded[:, :, : -2 * step] + padded[:, :, step:-step] + padded[:, :, 2 * step :]) / 3
    return (rows[..., : -2 * step] + rows[..., step:-step] + rows[..., 2 * step :]) / 3

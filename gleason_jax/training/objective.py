"""What the Gleason networks minimize: a loss on every labelled cell of a sheet, and a teacher's opinion."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from gleason_jax.networks.network import Network, at_cell_px
from gleason_jax.slides.labels import Label
from gleason_jax.training.augmentation import augment
from gleason_jax.training.data.sheets import Sheet
from gleason_jax.training.losses import LOSSES
from gleason_jax.training.recipe import Augmentation


@dataclass(frozen=True)
class CellObjective:
    loss: str
    augmentation: Augmentation
    teacher_share: float
    fixed_statistics: bool = False
    # The student's, if the sheets are finer.
    cell_px: int | None = None

    def __call__(self, network: Network, teachers: Sequence[Network], sheets: Sheet, key: jax.Array) -> jax.Array:
        if self.fixed_statistics:
            network.eval()
        # The barrier keeps the augmentation from being fused into, and repeated for, each of its users.
        sheets = jax.lax.optimization_barrier(augment(key, sheets, self.augmentation))
        pixels, visible, grid = jnp.asarray(sheets.pixels), jnp.asarray(sheets.visible), sheets.visible.shape[1:]
        own = at_cell_px(pixels, grid, self.cell_px) if self.cell_px else pixels
        losses = LOSSES[self.loss](cell_means(network(own, visible), grid))
        # A cell counts by the share of it that has each label, so mixed and half-labelled cells teach too.
        targets = cell_means(jax.nn.one_hot(sheets.labels, Label.UNLABELLED), grid) * visible[..., None]
        if teachers:
            logits = jnp.mean(jnp.stack([cell_means(teacher(pixels, visible), grid) for teacher in teachers]), 0)
            opinion = jnp.pad(jax.nn.softmax(logits), ((0, 0), (0, 0), (0, 0), (0, 1))) * sheets.tissue[..., None]
            targets *= 1 - self.teacher_share
            targets += jax.lax.stop_gradient(opinion) * (1 - targets.sum(-1, keepdims=True))
        return (losses * targets).sum() / jnp.maximum(targets.sum(), 1)


def cell_means(maps: jax.Array, grid: tuple[int, ...]) -> jax.Array:
    """From `[n, h, w, channels]` to the float32 mean of each cell, on a `grid` of rows and columns."""
    (count, height, _, channels), (rows, columns) = maps.shape, grid
    return maps.astype(jnp.float32).reshape(count, rows, height // rows, columns, -1, channels).mean((2, 4))

"""Function matching: the student gives a teacher's answer on the same augmented pixels, and sees no label."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from gleason_jax.common.vocabulary import CLASSES, NON_TUMOR
from gleason_jax.networks.network import Network, at_cell_px
from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.augmentation import change_look, orient
from gleason_jax.training.data.sheets import Sheet
from gleason_jax.training.looks.planes import Tiles
from gleason_jax.training.objective import cell_means
from gleason_jax.training.recipe import Augmentation, Matching


@dataclass(frozen=True)
class MatchingObjective:
    """The mean KL divergence, over the tissue cells, from one teacher that is drawn at each step."""

    augmentation: Augmentation
    matching: Matching
    # The student's, if the sheets are finer.
    cell_px: int | None = None

    def __call__(self, network: Network, teachers: Sequence[Network], sheets: Sheet, key: jax.Array) -> jax.Array:
        orient_key, mix_key, look_key, teacher_key, student_key = jax.random.split(key, 5)
        sheets, is_blank = self._mixed(mix_key, orient(orient_key, sheets))
        sheets = jax.lax.optimization_barrier(change_look(look_key, sheets, self.augmentation))
        pixels, visible, grid = jnp.asarray(sheets.pixels), jnp.asarray(sheets.visible), sheets.visible.shape[1:]
        opinions = [lambda teacher=teacher: cell_means(teacher(pixels, visible), grid) for teacher in teachers]
        opinion = jax.nn.softmax(jax.lax.switch(jax.random.randint(teacher_key, (), 0, len(teachers)), opinions))
        # No teacher was trained on bare glass.
        targets = jnp.where(is_blank, jax.nn.one_hot(NON_TUMOR, len(CLASSES)), jax.lax.stop_gradient(opinion))
        if self.cell_px:
            sheets = sheets._replace(pixels=at_cell_px(pixels, grid, self.cell_px))  # type: ignore[arg-type]
        own = jax.lax.optimization_barrier(change_look(student_key, sheets, self.matching.student).pixels)
        losses = optax.kl_divergence(jax.nn.log_softmax(cell_means(network(own, visible), grid)), targets)
        return (losses * sheets.tissue).sum() / jnp.maximum(sheets.tissue.sum(), 1)

    def _mixed(self, key: jax.Array, sheets: Sheet) -> tuple[Sheet, jax.Array]:
        """Blends some tiles with the previous sheet, and blanks some. Also gives the cells that are wholly blank."""
        pixels = jnp.asarray(sheets.pixels, jnp.float32)
        tiles = Tiles(jnp.asarray(sheets.tiles), pixels.shape[2])
        for_mixing, amounts, for_blanking = jax.random.uniform(key, (3, *tiles.shape))
        by_tile = jnp.stack(
            [(for_mixing < self.matching.mixed_share) * amounts / 2, for_blanking < self.matching.blank_share]
        )
        amount, blank = tiles.spread(by_tile)[..., None]
        pixels = jnp.where(blank > 0, GLASS, pixels + amount * (jnp.roll(pixels, 1, 0) - pixels))
        return sheets._replace(pixels=pixels), cell_means(blank, sheets.visible.shape[1:]) > 0.99  # type: ignore[arg-type]

"""Lessons: augmented sheets with a teacher's answer for each cell, kept on disk so that it is asked only once."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from PIL import Image

from gleason_jax.common.files import replacing
from gleason_jax.common.vocabulary import CLASSES
from gleason_jax.inference.engine import Engine
from gleason_jax.networks.network import Network
from gleason_jax.training.augmentation import augment
from gleason_jax.training.data.pixel_files import PixelFile
from gleason_jax.training.data.sheets import Sheet, SheetSampler
from gleason_jax.training.held_out import classify
from gleason_jax.training.objective import cell_means
from gleason_jax.training.recipe import Augmentation

# Lessons in one file.
BLOCK = 32
# Empty cells between sheets that lie side by side for the teacher. No layer sees across so many.
_GAP_CELLS = 3


class Lesson(NamedTuple):
    """One example, or a batch of them."""

    # As in a `Sheet`.
    pixels: np.ndarray
    visible: np.ndarray
    # `[S, S, classes]`: the teacher's probabilities, and zeros where there is no tissue.
    answers: np.ndarray


@dataclass(frozen=True)
class LessonObjective:
    """The mean KL divergence from the teacher, over the tissue cells."""

    # Batch norm keeps its statistics, as suits inherited weights.
    fixed_statistics: bool

    def __call__(self, network: Network, _teachers: Sequence[Network], lessons: Lesson, _key: jax.Array) -> jax.Array:
        if self.fixed_statistics:
            network.eval()
        logits = network(jnp.asarray(lessons.pixels), jnp.asarray(lessons.visible))
        losses = optax.kl_divergence(jax.nn.log_softmax(cell_means(logits, lessons.visible.shape[1:])), lessons.answers)
        return losses.sum() / jnp.maximum(lessons.answers.sum(), 1)


@dataclass(frozen=True)
class Lessons:
    """Example `i` is one of the first `count` lessons in `folder`. Each pass over them has an order of its own."""

    folder: Path
    count: int
    sheet_cells: int
    # The finer of the teacher's and the student's, and the student's.
    stored_cell_px: int
    cell_px: int
    seed: int = 0

    def __call__(self, index: int) -> Lesson:
        turn, place = divmod(index, self.count)
        block, number = divmod(int(_order(self.count, self.seed, turn)[place]), BLOCK)
        pixels = self._resized(self._pixel_file(block)[number], self.cell_px)
        values = np.load(self._answers_file(block))[number]
        return Lesson(pixels, values[..., 0] > 0, values[..., 1:])

    @property
    def are_stored(self) -> bool:
        return not self._missing_blocks()

    def write(
        self, sampler: SheetSampler, look: Augmentation | None, teacher: Engine, on_progress: Callable[[int, int], None]
    ) -> None:
        """Has the teacher answer the lessons that are not stored yet. It sees them as the students will."""
        for block in self._missing_blocks():
            on_progress(block * BLOCK, self.count)
            drawn = map(sampler, range(block * BLOCK, (block + 1) * BLOCK))
            sheets = Sheet(*map(np.stack, zip(*drawn, strict=True)))
            # Changed colors prepare for other labs, but a small student must also spend itself on real ones.
            if look and block % 2:
                sheets = jax.device_get(_augmented(np.array([sampler.seed, block], np.uint32), sheets, look))
            file = self._pixel_file(block)
            with replacing(Path(file.path)) as scratch:
                replace(file, path=str(scratch)).write([sheets.pixels])
            shown = np.stack([self._resized(sheet, teacher.model.settings.cell_px) for sheet in file[:]])
            answers = _answers(teacher, shown, sheets.visible) * sheets.tissue[..., None]
            with replacing(self._answers_file(block)) as scratch:
                np.save(scratch, np.concatenate([sheets.visible[..., None], answers], -1))
            on_progress(min((block + 1) * BLOCK, self.count), self.count)

    def _resized(self, sheet: np.ndarray, cell_px: int) -> np.ndarray:
        return np.asarray(Image.fromarray(sheet).resize((self.sheet_cells * cell_px,) * 2, Image.Resampling.BICUBIC))

    def _missing_blocks(self) -> list[int]:
        blocks = range(-(-self.count // BLOCK))
        return [n for n in blocks if not (self._answers_file(n).exists() and self._pixel_file(n).is_whole())]

    def _pixel_file(self, block: int) -> PixelFile:
        path = self.folder.absolute() / f"{block}.sheets"
        return PixelFile(str(path), BLOCK, self.sheet_cells * self.stored_cell_px, is_lossless=False)

    def _answers_file(self, block: int) -> Path:
        return self.folder / f"{block}.npy"


@functools.lru_cache(8)
def _order(count: int, seed: int, turn: int) -> np.ndarray:
    return np.random.default_rng((seed, turn)).permutation(count)


@functools.partial(jax.jit, static_argnames="look")
def _augmented(seed_and_block: jax.Array, sheets: Sheet, look: Augmentation) -> Sheet:
    sheets = augment(jax.random.wrap_key_data(seed_and_block), sheets, look)
    return sheets._replace(pixels=jnp.rint(sheets.pixels).astype(jnp.uint8))  # type: ignore[arg-type]


def _answers(teacher: Engine, sheets: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """`[n, S, S, classes]`. The sheets go through the grading engine as pieces of one slide, so any model will do."""
    count, side, _ = visible.shape
    blocks = sheets.reshape(count, side, sheets.shape[1] // side, side, -1, 3).swapaxes(2, 3)[visible]
    sheet, row, column = np.nonzero(visible)
    cells = np.stack([sheet * (side + _GAP_CELLS) + row, column], 1)
    answers = np.zeros((*visible.shape, len(CLASSES)), np.float32)
    answers[visible] = classify(teacher, cells, blocks, np.arange(len(cells)))
    return answers

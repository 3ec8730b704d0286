"""Giving a model its reference of familiar tissue, from the images that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.grading.familiarity import fit_familiarity
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import Chunk
from gleason_jax.models.model import Model
from gleason_jax.pipeline.chunks import run_chunks
from gleason_jax.training.data.cases import case_numbers
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.held_out import scoring_engine

_SAMPLE_CELLS = 32_768
# Cells are sampled in squares of this side, so that most keep their neighbors.
_SQUARE_CELLS = 8
_CHUNK_CELLS = 256
# How far another laboratory may differ: the logarithms of the stain's strength and of each color's, and the share
# of the detail under `_DETAIL_UM` that is lost or added.
_STRENGTH, _HUE, _SHARPNESS = 0.5, 0.2, 0.8
_DETAIL_UM = 6


def with_familiarity(model: Model, images: Sequence[StoredImage]) -> Model:
    """The model with a reference fitted on its training images, or with none if they hold too few cells or cases."""
    engine = scoring_engine(replace(model, members=model.members[:1]), "tissue")
    share = _SAMPLE_CELLS / max(1, sum(sum(image.label_counts) for image in images))
    generator = np.random.default_rng(0)
    samples = [_sample(image, share, generator) for image in images]
    cases = np.repeat(case_numbers(images), list(map(len, samples)))
    if not len(cases):
        return replace(model, familiarity=None)
    as_scanned = _textures(engine, images, samples, is_varied=False)
    # Without these copies, prostate from a softer scanner would be as unfamiliar as another organ.
    varied = _textures(engine, images, samples, is_varied=True)
    return replace(model, familiarity=fit_familiarity(np.vstack([as_scanned, varied]), np.tile(cases, 2)))


def _as_if_from_elsewhere(pixels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """uint8 cells `[n, s, s, 3]`, each with a random stain strength, hue and sharpness. Glass stays white."""

    def draw(limit: float, channels: int = 1) -> np.ndarray:
        return generator.uniform(-limit, limit, (len(pixels), 1, 1, channels)).astype(np.float32)

    stained = 255 * (pixels / np.float32(255)) ** np.exp(draw(_STRENGTH) + draw(_HUE, 3))
    detail_px = round(_DETAIL_UM * pixels.shape[1] / CELL_UM) | 1
    detail = stained - ndimage.uniform_filter(stained, detail_px, axes=(1, 2))
    return np.rint(stained + draw(_SHARPNESS) * detail).clip(0, 255).astype(np.uint8)


def _sample(image: StoredImage, share: float, generator: np.random.Generator) -> np.ndarray:
    """The numbers of about `share` of the image's tissue cells, square by square."""
    tissue = np.flatnonzero(image.is_tissue)
    found, squares = np.unique(image.cells[tissue] // _SQUARE_CELLS, axis=0, return_inverse=True)
    order = np.argsort(squares, kind="stable")
    return tissue[order][(generator.random(len(found)) < share)[squares[order]]]


@dataclass(frozen=True)
class _SampledCells:
    image: StoredImage
    chunks: Sequence[Chunk]
    # Given a seed, the cells look as if another laboratory had made them.
    seed: int | None

    def read(self, chunk: Chunk) -> np.ndarray:
        numbers = self.image.numbers(chunk.cells)
        pixels = self.image.pixels[numbers]
        if self.seed is None:
            return pixels
        return _as_if_from_elsewhere(pixels, np.random.default_rng((self.seed, numbers[0])))


def _textures(
    engine: Engine, images: Sequence[StoredImage], samples: Sequence[np.ndarray], is_varied: bool
) -> np.ndarray:
    """`[cells, channels]` for all samples in their order."""

    def sampled(number: int) -> _SampledCells:
        cells = images[number].cells[samples[number]]
        chunks = [Chunk(some, len(some)) for some in np.split(cells, range(_CHUNK_CELLS, len(cells), _CHUNK_CELLS))]
        return _SampledCells(images[number], chunks, number if is_varied else None)

    parts = run_chunks(engine, (sampled(number) for number, sample in enumerate(samples) if len(sample)))
    return np.concatenate([part.outputs.textures for part in parts if part.outputs is not None])

"""A frozen encoder's features of each tissue cell, computed once and kept on disk."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from jax.experimental import multihost_utils

from gleason_jax.common.files import replacing
from gleason_jax.inference.devices import COMPILER_OPTIONS
from gleason_jax.networks.vit.architecture import Readout
from gleason_jax.networks.vit.module import VisionTransformer
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.precision import compute_type
from gleason_jax.training.recipe import Recipe, Teacher
from gleason_jax.training.teachers.encoders import architecture_of, encoder_of, pretrained_weights
from gleason_jax.training.teachers.views import OfViews, map_views
from gleason_jax.training.workspace import OnProgress


class FeatureCache:
    """The features lie beside the stored cells. Labels play no part, so runs with other labels share them."""

    def __init__(self, cells_folder: Path, teacher: Teacher, recipe: Recipe) -> None:
        self._teacher, self._precision = teacher, recipe.precision
        self.architecture = architecture_of(teacher, is_frozen=True)
        reading = encoder_of(teacher).digest, self.architecture, recipe.stain_target
        self.folder = cells_folder / f"features-{hashlib.sha256(repr(reading).encode()).hexdigest()[:16]}"
        self.width = self.architecture.features

    def read(self, image: StoredImage) -> np.ndarray:
        """float16 `[tissue cells, width]`."""
        return np.load(self._path(image), mmap_mode="r")

    def missing(self, images: Sequence[StoredImage]) -> list[StoredImage]:
        """The images whose features are not stored, or were cut short."""
        return [image for image in images if not self._is_stored(image)]

    def fill(self, images: Sequence[StoredImage], on_progress: OnProgress) -> None:
        """Stores what is missing. Several processes share the work."""
        own = self.missing(images[jax.process_index() :: jax.process_count()])
        done, total = 0, sum(sum(image.label_counts) for image in own)
        for image in own:
            shape = sum(image.label_counts), self.width
            with replacing(self._path(image)) as scratch:
                features = np.lib.format.open_memmap(scratch, "w+", np.float16, shape)
                map_views(self.encode, image, self.architecture.view_px, features)
                features.flush()
            on_progress("Encoding cells", done := done + shape[0], total)
        multihost_utils.sync_global_devices("features")

    @functools.cached_property
    def encode(self) -> OfViews:
        """The encoder, which is put on the device only when it is needed."""
        weights = pretrained_weights(self._teacher, self.architecture)
        network = VisionTransformer(self.architecture.encoder, weights, compute_type(self._precision))
        return functools.partial(_encode, self.architecture.readout, *nnx.split(network))

    def _is_stored(self, image: StoredImage) -> bool:
        try:
            self.read(image)
        except (FileNotFoundError, EOFError, ValueError):
            return False
        return True

    def _path(self, image: StoredImage) -> Path:
        """One cell's pixels stand for the scale and the stain at which the image was read."""
        tissue = np.flatnonzero(image.is_tissue)
        digest = hashlib.sha256(repr((image.fingerprint, image.source.is_patch)).encode())
        digest.update(image.cells[tissue].tobytes() + image.for_teacher.pixels[tissue[:1]].tobytes())
        return self.folder / f"{digest.hexdigest()[:24]}.npy"


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=COMPILER_OPTIONS)
def _encode(readout: Readout, graph: nnx.GraphDef, state: nnx.State, views: jax.Array) -> jax.Array:
    return nnx.merge(graph, state).pooled(views, readout)

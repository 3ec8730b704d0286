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
from gleason_jax.training.teachers.altered_views import altered_cells, altered_views
from gleason_jax.training.teachers.encoders import architecture_of, encoder_of, pretrained_weights
from gleason_jax.training.teachers.views import OfViews, in_few_shapes, map_views, view_corners
from gleason_jax.training.workspace import OnProgress


class FeatureCache:
    """The features lie beside the stored cells. Labels play no part, so runs with other labels share them."""

    def __init__(self, cells_folder: Path, teacher: Teacher, recipe: Recipe) -> None:
        self._teacher, self._precision = teacher, recipe.precision
        self.architecture = architecture_of(teacher, is_frozen=True)
        reading = encoder_of(teacher).digest, self.architecture, recipe.stain_target
        self.folder = cells_folder / f"features-{hashlib.sha256(repr(reading).encode()).hexdigest()[:16]}"
        self.width = self.architecture.features
        altering = teacher.head.share_encoded_again, teacher.head.augmentation, teacher.stage.sampling.zoom
        self._shifts_ending = f".shifts-{hashlib.sha256(repr(altering).encode()).hexdigest()[:8]}.npy"

    def read(self, image: StoredImage) -> np.ndarray:
        """float16 `[tissue cells, width]`."""
        return np.load(self._path(image), mmap_mode="r")

    def shifts(self, image: StoredImage) -> np.ndarray:
        """float16 `[altered views, width]`: how far altering a view moved its features."""
        return np.load(self._shifts_path(image))

    def missing(self, images: Sequence[StoredImage]) -> list[StoredImage]:
        """The images whose features or shifts are not stored, or were cut short."""
        return [image for image in images if not (_is_whole(self._path(image)) and _is_whole(self._shifts_path(image)))]

    def views_to_encode(self, image: StoredImage) -> int:
        return len(view_corners(image, self._teacher.view_px)[0]) + len(altered_cells(image, self._teacher))

    def fill(self, images: Sequence[StoredImage], on_progress: OnProgress) -> None:
        """Stores what is missing. Several processes share the work."""
        own = self.missing(images[jax.process_index() :: jax.process_count()])
        done, total = 0, sum(sum(image.label_counts) for image in own)
        for image in own:
            if not _is_whole(self._path(image)):
                self._store_features(image)
            self._store_shifts(image)
            on_progress("Encoding cells", done := done + sum(image.label_counts), total)
        multihost_utils.sync_global_devices("features")

    @functools.cached_property
    def encode(self) -> OfViews:
        """The encoder, which is put on the device only when it is needed."""
        weights = pretrained_weights(self._teacher, self.architecture)
        network = VisionTransformer(self.architecture.encoder, weights, compute_type(self._precision))
        return functools.partial(_encode, self.architecture.readout, *nnx.split(network))

    def _store_features(self, image: StoredImage) -> None:
        with replacing(self._path(image)) as scratch:
            features = np.lib.format.open_memmap(scratch, "w+", np.float16, (sum(image.label_counts), self.width))
            map_views(self.encode, image, self.architecture.view_px, features)
            features.flush()

    def _store_shifts(self, image: StoredImage) -> None:
        altered = [in_few_shapes(self.encode, views) for views in altered_views(image, self._teacher)]
        shifts = (
            np.vstack([np.empty((0, self.width)), *altered]) - self.read(image)[altered_cells(image, self._teacher)]
        )
        with replacing(self._shifts_path(image)) as scratch, scratch.open("wb") as file:
            np.save(file, shifts.astype(np.float16))

    def _shifts_path(self, image: StoredImage) -> Path:
        return self._path(image).with_suffix(self._shifts_ending)

    def _path(self, image: StoredImage) -> Path:
        """One cell's pixels stand for the scale and the stain at which the image was read."""
        tissue = np.flatnonzero(image.is_tissue)
        digest = hashlib.sha256(repr((image.fingerprint, image.source.is_patch)).encode())
        digest.update(image.cells[tissue].tobytes() + image.for_teacher.pixels[tissue[:1]].tobytes())
        return self.folder / f"{digest.hexdigest()[:24]}.npy"


def _is_whole(path: Path) -> bool:
    try:
        np.load(path, mmap_mode="r")
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=COMPILER_OPTIONS)
def _encode(readout: Readout, graph: nnx.GraphDef, state: nnx.State, views: jax.Array) -> jax.Array:
    return nnx.merge(graph, state).pooled(views, readout)

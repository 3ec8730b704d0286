"""A model's predictions on held-out mosaics, as they are and rearranged to expose the data's shortcuts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from flax import nnx
from scipy.special import softmax

from gleason_jax.common.vocabulary import CELL_UM, CLASSES, GRADES, NON_TUMOR
from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.isup import grade_index
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.inference.engine import Engine
from gleason_jax.models.model import Model
from gleason_jax.networks.network import Network
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.data.cell_store import StoredImage
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.held_out import classify, hold_out, scoring_engine

PREDICTIONS_FILE = "held_out.npz"

_PATCH_CELLS = np.argwhere(np.ones((2, 2)))
_APART, _TOUCHING = 3, 2
_MAX_PLANTED = 100


class Predictions:
    """Tables of patches, cells and slides, in which each row has its case and site.

    A patch is scored alone, as an island of 2 × 2 cells, so that its slide's shape cannot help.
    """

    def __init__(self, images: Sequence[StoredImage], data: Path) -> None:
        sources = find_sources([data / "panda_mosaics" / "patches.csv"], DataOptions())
        squares = {source.image.name: source.squares for source in sources}
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)
        self._patches = {image: _cut_patches(image, squares[image.source.image.name]) for image in images}
        for image in images:
            labels = np.array([CLASSES.index(square[3]) for square in squares[image.source.image.name]])
            self._add("patch", image, label=labels)

    def save(self, folder: Path) -> None:
        columns = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        folder.mkdir(exist_ok=True)
        np.savez(folder / PREDICTIONS_FILE, allow_pickle=False, **columns)

    def add_teacher(self, teacher: Network) -> None:
        teacher.eval()
        cells = np.concatenate(list(self._patches.values()))
        size = cells.shape[2]
        patches = cells.reshape(-1, 2, 2, size, size, 3).swapaxes(2, 3).reshape(-1, 2 * size, 2 * size, 3)
        apply = nnx.jit(lambda network, pixels: network(pixels, np.ones((len(pixels), 2, 2), bool)).mean((1, 2)))
        batches = (patches.take(range(start, start + 64), 0, mode="wrap") for start in range(0, len(patches), 64))
        logits = np.concatenate([np.asarray(apply(teacher, batch), np.float32) for batch in batches])
        self._columns["patch.probabilities"].append(softmax(logits[: len(patches)], axis=-1))

    def add_patches(self, model: Model) -> None:
        engine = scoring_engine(model, "tissue")
        for patches in self._patches.values():
            alone, as_sheet = (_arranged(engine, patches, pitch) for pitch in (_APART, _TOUCHING))
            self._columns["patch.probabilities"].append(alone.mean(1))
            self._columns["patch.kept_as_sheet"].append((_classes(model, alone) == _classes(model, as_sheet)).mean(1))

    def add_slides(self, model: Model) -> None:
        engine, images = scoring_engine(model, "tissue"), list(self._patches)
        for one, window in zip(hold_out(model, "tissue", images), hold_out(model, "window", images), strict=True):
            image, upright = one.image, _classes(model, one.probabilities)
            turned_cells = np.stack([image.cells[:, 1].max() - image.cells[:, 1], image.cells[:, 0]], axis=1)
            turned = classify(engine, turned_cells, np.rot90(image.pixels, axes=(1, 2)), image.is_tissue)
            in_window = _classes(model, window.probabilities)
            self._add(
                "cell", image, kept_in_window=upright == in_window, kept_rotated=upright == _classes(model, turned)
            )
            grades = [
                grade_cells(p.probabilities, model.settings.thresholds, model.svm, p.positions).grade
                for p in (one, window)
            ]
            reference = grade_index(image.source.grade_group or 0)
            self._add("slide", image, grades=np.array([[reference, *map(GRADES.index, grades)]]))

    def add_planted(self, model: Model) -> None:
        """Whether any cell of a tumor patch is called tumor: alone, and amid eight benign patches."""
        engine, generator = scoring_engine(model, "tissue"), np.random.default_rng(0)
        benign = np.concatenate([patches for image, patches in self._patches.items() if not image.source.grade_group])
        for image, patches in self._patches.items():
            if image.source.grade_group:
                planted = generator.permutation(patches)[:_MAX_PLANTED]
                sheets = benign[generator.integers(len(benign), size=(len(planted), 9))]
                sheets[:, 4] = planted
                inside = _arranged(engine, sheets.reshape(-1, *planted.shape[1:]), _TOUCHING, group=3)[4::9]
                found = [(_classes(model, p) != NON_TUMOR).any(1) for p in (inside, _arranged(engine, planted, _APART))]
                self._add("planted", image, inside=found[0], alone=found[1])

    def _add(self, table: str, image: StoredImage, **columns: np.ndarray) -> None:
        rows = len(next(iter(columns.values())))
        columns |= {name: np.array([getattr(image.source, name)] * rows) for name in ("case", "site")}
        for name, values in columns.items():
            self._columns[f"{table}.{name}"].append(values)


def _classes(model: Model, probabilities: np.ndarray) -> np.ndarray:
    flat = probabilities.reshape(-1, len(CLASSES))
    return cell_classes(flat, model.settings.thresholds).reshape(probabilities.shape[:-1])


def _cut_patches(image: StoredImage, squares: Sequence[tuple[float, float, float, str]]) -> np.ndarray:
    """`[patches, 4, s, s, 3]`: the four cells around each square's center."""
    with open_slide(image.source.image) as slide:
        centers = np.array([(x + side / 2, y + side / 2) for x, y, side, _ in squares]) * slide.mpp / CELL_UM
    corners = (centers[:, None, ::-1] + _PATCH_CELLS - 1).tolist()
    return np.array([[image.crop(image.pixels, top, left, 1, 1, GLASS) for top, left in four] for four in corners])


def _arranged(engine: Engine, patches: np.ndarray, pitch: int, group: int | None = None) -> np.ndarray:
    """`[patches, 4, classes]` with the patches every `pitch` cells on one grid, or on grids of `group` × `group`."""
    rows, columns = np.divmod(np.arange(len(patches)), group or math.ceil(math.sqrt(len(patches))))
    corners = np.stack([rows * pitch + (rows // group if group else 0), columns * pitch], axis=1)
    cells = (corners[:, None] + _PATCH_CELLS).reshape(-1, 2)
    pixels = patches.reshape(-1, *patches.shape[2:])
    return classify(engine, cells, pixels, np.ones(len(cells), bool)).reshape(len(patches), 4, -1)

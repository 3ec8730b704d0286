"""A slide's features as an HDF5 file, in the layout that CLAM's and TRIDENT's code reads."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from gleason_jax.common.vocabulary import CELL_UM

FORMAT_VERSION = 1
# Scanners call 1 µm/px 10×.
_MAGNIFICATION_AT_1_MPP = 10


def write_features(
    path: Path,
    mask: np.ndarray,
    mpp: tuple[float, float],
    parts: Iterable[tuple[tuple[np.ndarray, ...], np.ndarray]],
    facts: Mapping[str, str | float],
) -> None:
    """Writes a row for each cell of `mask`, from the top left. `mpp` is level 0's, and `facts` go with the features.

    Each part is some cells' rows and columns, and their features. It is written as it comes, and then let go.
    """
    pitch, places = CELL_UM / np.array(mpp), np.flatnonzero(mask)
    with _opened(path, "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION)
        file["coords"] = np.round(np.argwhere(mask)[:, ::-1] * pitch).astype(np.int64)
        file["coords"].attrs.update(_geometry(pitch, mpp))
        for cells, features in parts:
            stored = file.require_dataset("features", (len(places), features.shape[1]), np.float32)
            stored.attrs.update(facts)
            rows = np.searchsorted(places, np.ravel_multi_index(cells, mask.shape))
            order = np.argsort(rows)
            # HDF5 is quick with runs of rows, and slow with a list of them.
            for run in np.split(order, np.flatnonzero(np.diff(rows[order]) > 1) + 1):
                stored[rows[run[0]] : rows[run[-1]] + 1] = features[run]


def label(path: Path, name: str, key: str, source: str) -> None:
    """Adds the slide's name, its row's key and the hash of what the features were made from."""
    with _opened(path, "r+") as file:
        file.attrs.update(key=key, source=source)
        for dataset in file.values():
            dataset.attrs["name"] = name.encode(errors="backslashreplace").decode()


def read_label(path: Path) -> tuple[str, str] | None:
    """The key and the source, or `None` for a file that is missing, damaged or not ours."""
    try:
        with _opened(path, "r") as file:
            return file.attrs["key"], file.attrs["source"]
    except (KeyError, OSError):
        return None


def _opened(path: Path, mode: str) -> h5py.File:
    # Locks fail on many shared file systems.
    return h5py.File(path, mode, locking=False)


def _geometry(pitch: np.ndarray, mpp: tuple[float, float]) -> dict[str, object]:
    """CLAM takes `patch_size` at `patch_level`, and TRIDENT at `target_magnification`. Both mean level 0 here."""
    side, magnification = round(pitch[0]), max(1, round(_MAGNIFICATION_AT_1_MPP / mpp[0]))
    return {
        **{"patch_level": 0, "patch_size": side, "patch_size_level0": side, "overlap": 0},
        **{"level0_magnification": magnification, "target_magnification": magnification},
        **{"level0_mpp": mpp, "pitch_px": pitch, "cell_um": CELL_UM},
    }

"""Telling that a model's file is not as it was saved. An interrupted copy can leave zeros, which load as numbers."""

import hashlib

import numpy as np

from gleason_jax.networks.weights import Weights

# Half a disk block, because a block may lie across two arrays. Trained weights have a few zeros in a row at most.
_ZEROED_BYTES = 2048
# Biases, means and a new head start as zeros, so zeros there prove nothing.
_NEVER_ZERO = (".kernel", ".depthwise", ".scale", ".var", "gamma", "calibration", "support_vectors")
_REMEDY = "Copy or download the model again."


def checksum(content: bytes) -> str:
    """What `sha256sum` prints for a file with this content."""
    return hashlib.sha256(content).hexdigest()


def check_checksum(file: str, content: bytes, expected: str) -> None:
    """Raises `ValueError` unless the content has the expected checksum."""
    if checksum(content) != expected:
        raise ValueError(f"{file} is damaged, or was replaced: its checksum is not the one saved with it. {_REMEDY}")


def check_not_zeroed(file: str, arrays: Weights) -> None:
    """Raises `ValueError` for zeros that no training leaves. It serves folders that were saved without checksums."""
    for name, array in arrays.items():
        if _is_zeroed(name, array):
            raise ValueError(f"{file} is damaged: a stretch of {name} is all zeros. {_REMEDY}")


def _is_zeroed(name: str, array: np.ndarray) -> bool:
    if name == "coefficients":
        # Most are zero, but each support vector counts in some pair of grades.
        return not array.any(0).all()
    if name.startswith("head.") or not name.endswith(_NEVER_ZERO) or np.count_nonzero(array) == array.size:
        return False
    longest = np.diff(np.flatnonzero(np.r_[True, array.ravel() != 0, True])).max() - 1
    return longest * array.itemsize >= min(_ZEROED_BYTES, array.nbytes)

"""How far a cell's texture lies from those of a model's training tissue.

A texture is the mean over a cell of an early layer's outputs. The last layer's would not do: it keeps what tells the
classes apart, and there skin passes for benign prostate.
"""

from dataclasses import dataclass

import numpy as np

# The directions in which the training textures vary most. The others hold mostly the scanner's noise.
AXES = 32
# The limit is drawn around this share of the training cells, each measured against other cases.
FAMILIAR_SHARE = 0.9
FOLDS = 5
# Fewer would not show how the tissue varies.
MIN_CELLS = 40 * AXES

# Along a direction that hardly varies, rounding alone would make a cell unfamiliar.
_SMALLEST_VARIANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Familiarity:
    """An ellipsoid around the training tissue's textures."""

    # `[channels]`, and `[channels, axes]` scaled so that the ellipsoid's surface lies at distance 1.
    center: np.ndarray
    axes: np.ndarray

    def __post_init__(self) -> None:
        is_shaped = self.axes.ndim == 2 and self.center.shape == self.axes.shape[:1]
        if not (is_shaped and np.isfinite(self.center).all() and np.isfinite(self.axes).all()):
            raise ValueError("The reference of familiar tissue needs a finite center and axes that fit each other.")

    def distances(self, textures: np.ndarray) -> np.ndarray:
        """`[cells]` Mahalanobis distances for `[cells, channels]`. A cell beyond 1 is unfamiliar."""
        # A matrix product would wake a pool of threads, which then spins beside the network's.
        return np.linalg.norm(np.einsum("nc,ca->na", textures - self.center, self.axes), axis=1)


def fit_familiarity(textures: np.ndarray, cases: np.ndarray) -> Familiarity | None:
    """The reference for training cells' textures `[cells, channels]` and case numbers; `None` if they are too few."""
    names, numbers = np.unique(cases, return_inverse=True)
    if len(textures) < MIN_CELLS or len(names) < FOLDS:
        return None
    folds = [numbers % FOLDS == fold for fold in range(FOLDS)]
    if not all(np.ptp(textures[~is_held], axis=0).any() for is_held in folds):
        return None
    distances = np.concatenate([_whitening(textures[~is_held]).distances(textures[is_held]) for is_held in folds])
    whole = _whitening(textures)
    return Familiarity(whole.center, whole.axes / np.float32(np.quantile(distances, FAMILIAR_SHARE)))


def _whitening(textures: np.ndarray) -> Familiarity:
    """Its distances are in standard deviations."""
    variances, directions = (part[..., -AXES:] for part in np.linalg.eigh(np.cov(textures.T)))
    axes = directions / np.sqrt(np.maximum(variances, _SMALLEST_VARIANCE * variances[-1]))
    return Familiarity(textures.mean(0, np.float64).astype(np.float32), axes.astype(np.float32))

"""The shapes of tissue on the grid of cells: which fragments lie end to end, and which strands look alike.

All lengths here are in cells. The limits are rules of thumb from the sizes of biopsy needles.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from gleason_jax.common.vocabulary import CELL_UM, CLASSES

CELLS_A_MM = 1000 / CELL_UM

_LONGEST_CORE = 25 * CELLS_A_MM
# Fragments are joined across the wide gap, and across the narrow one even if they look alike.
_WIDE_GAP, _NARROW_GAP = 3 * CELLS_A_MM, 1 * CELLS_A_MM
# A core may bend this much at a break, and more where the fragments nearly touch.
_BEND, _NEAR_BEND, _NEAR_GAP = math.radians(35), math.radians(60), 0.5 * CELLS_A_MM
# An end's direction is that of this much tissue, if it is this many times longer than wide.
_END_LENGTH, _ELONGATED = 2.5 * CELLS_A_MM, 1.4
# Two sections of one core differ by at most this share of their outline, and of their length's classes.
_OUTLINE_DIFFERS, _CLASSES_DIFFER, _TUMOR_DIFFERS = 0.2, 0.08, 0.25
_SMOOTHING = 0.5 * CELLS_A_MM
UNLIKE = 5.0


@dataclass(frozen=True, eq=False)
class Strand:
    """One piece of tissue, or several that lie end to end."""

    # The numbers of its pieces, and their summed length.
    pieces: tuple[int, ...]
    length: float
    # For each cell: (row, column), its share of tissue and its class.
    positions: np.ndarray
    shares: np.ndarray
    classes: np.ndarray

    def joined(self, other: "Strand") -> "Strand":
        arrays = (np.concatenate([vars(self)[n], vars(other)[n]]) for n in ("positions", "shares", "classes"))
        return Strand(self.pieces + other.pieces, self.length + other.length, *arrays)

    @functools.cached_property
    def straightened(self) -> np.ndarray:
        """`[along, across, 4]`: its tissue by class, turned so that its long axis is the first, and centered."""
        center, axes, _ = _axes(self.positions, self.shares)
        corner = self.positions.min(0)
        grid = np.zeros((len(CLASSES), *(np.ptp(self.positions, axis=0) + 1)), np.float32)
        grid[(self.classes, *(self.positions - corner).T)] = self.shares
        reach = np.ceil(np.abs((self.positions - center) @ axes).max(0)).astype(int) + 1
        offset, shape = center - corner - axes @ reach, tuple(2 * reach + 1)
        turned = [ndimage.affine_transform(one, axes, offset, shape, order=1, mode="grid-constant") for one in grid]
        return np.stack(turned, axis=-1)


@dataclass(frozen=True)
class Join:
    """A break between two pieces that lie end to end."""

    gap: float
    first: int
    second: int


def difference(one: Strand, other: Strand) -> float:
    """At most 1 for serial sections: the same outline, with the same classes in the same places, however turned."""
    if min(one.length, other.length) < max(one.length, other.length) / 2:
        return UNLIKE
    first, second = _padded(one.straightened, other.straightened)
    return min(UNLIKE, *(_difference_in_place(first, turned) for turned in (second, second[::-1, ::-1])))


def find_joins(pieces: Sequence[Strand]) -> list[Join]:
    """The breaks within cores, narrowest first. Each piece has two ends, and each end is joined at most once."""
    ends = [end for piece in pieces for end in _ends(piece)]
    centers, directions, tips, radii = (np.array(values) for values in zip(*ends, strict=True))
    # Not all pairs, which for a slide of many specks would take too long.
    _, nearest = KDTree(tips).query(tips, min(len(tips), 12))
    pairs = np.array(sorted({(min(end, other), max(end, other)) for end, near in enumerate(nearest) for other in near}))
    gaps = np.hypot(*(tips[pairs[:, 0]] - tips[pairs[:, 1]]).T) - radii[pairs].sum(1)
    strand_of, used, joins = list(pieces), set[int](), []
    for gap, (first, second) in sorted(zip(gaps.tolist(), pairs.tolist(), strict=True)):
        one, other = strand_of[first // 2], strand_of[second // 2]
        if gap > _WIDE_GAP or one is other or used & {first, second} or one.length + other.length > _LONGEST_CORE:
            continue
        way = (way := centers[second] - centers[first]) / (np.hypot(*way) or 1)
        least = math.cos(_NEAR_BEND if gap <= _NEAR_GAP else _BEND)
        facing = (first, way), (second, -way)
        if any(directions[end].any() and directions[end] @ onward < least for end, onward in facing):
            continue
        if difference(one, other) <= 1 and (gap > _NARROW_GAP or _is_repeated(one, other)):
            continue
        for end, onward in facing:
            # A round piece has no direction until it is joined. Its other end then points on.
            if not directions[end ^ 1].any():
                directions[end ^ 1] = -onward
        used |= {first, second}
        joins.append(Join(gap, first // 2, second // 2))
        for number in (whole := one.joined(other)).pieces:
            strand_of[number] = whole
    return joins


def join_pieces(pieces: Sequence[Strand], joins: Sequence[Join]) -> list[Strand]:
    """The strands that these joins make of the pieces."""
    strand_of = list(pieces)
    for join in joins:
        for number in (whole := strand_of[join.first].joined(strand_of[join.second])).pieces:
            strand_of[number] = whole
    return list(dict.fromkeys(strand_of))


def _ends(piece: Strand) -> list[tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
    """For both ends: the center of the tissue there, its outward direction, the tip, and the tissue's radius at it."""
    center, axes, elongation = _axes(piece.positions, piece.shares)
    along = (piece.positions - center) @ axes[:, 0]
    if elongation < _ELONGATED:
        return [(center, np.zeros(2), center, (np.ptp(along) + 1) / 2)] * 2
    ends = []
    for outward, last in ((-axes[:, 0], along.argmin()), (axes[:, 0], along.argmax())):
        is_near = np.hypot(*(piece.positions - piece.positions[last]).T) <= _END_LENGTH
        middle, own_axes, own_elongation = _axes(piece.positions[is_near], piece.shares[is_near])
        if own_elongation >= _ELONGATED:
            outward = own_axes[:, 0] * (np.sign(own_axes[:, 0] @ outward) or 1)
        ends.append((middle, outward, middle + outward * ((piece.positions[is_near] - middle) @ outward).max(), 0.5))
    return ends


def _axes(positions: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The center, a rotation whose first column is the long axis, and how many times longer than wide it is."""
    center = shares @ positions / shares.sum()
    offsets = positions - center
    # A cell is a square, not a point.
    spread = (offsets.T * shares) @ offsets / shares.sum() + np.eye(2) / 12
    (narrow, wide), vectors = np.linalg.eigh(spread)
    down, right = vectors[:, 1]
    return center, np.array([[down, -right], [right, down]]), math.sqrt(wide / narrow)


def _is_repeated(one: Strand, other: Strand) -> bool:
    """True if they share an outline so irregular that two halves of one core would not have it by chance."""
    first, second = (tissue.sum(-1) for tissue in _padded(one.straightened, other.straightened))
    mutual = min(_outline_difference(first, turned) for turned in (second, second[::-1, ::-1]))
    return max(_outline_difference(first, np.flip(first, axis)) for axis in (0, 1)) > 2 * mutual + 0.03


def _padded(*tissues: np.ndarray) -> list[np.ndarray]:
    shape: np.ndarray = np.max([tissue.shape for tissue in tissues], axis=0)
    return [np.pad(tissue, ((shape - tissue.shape) // 2)[:, None].repeat(2, 1)) for tissue in tissues]


def _outline_difference(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).sum() / (first.sum() + second.sum()))


def _difference_in_place(first: np.ndarray, second: np.ndarray) -> float:
    outline = _outline_difference(first.sum(-1), second.sum(-1)) / _OUTLINE_DIFFERS
    profiles = ndimage.gaussian_filter1d(np.stack([first.sum(1), second.sum(1)]), _SMOOTHING, axis=1, mode="constant")
    widths = profiles.sum(-1, keepdims=True)
    mixes, weights = profiles / np.maximum(widths, 1e-9), widths.min(0) / widths.min(0).sum()
    changed, tumor = (weights * np.abs(mixes[0] - mixes[1])).sum() / 2, (weights * mixes[..., 1:]).sum() / 2
    return max(outline, float(changed / (_CLASSES_DIFFER + _TUMOR_DIFFERS * tumor)))

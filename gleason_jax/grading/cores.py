"""A slide's biopsy cores. Fragments that lie end to end are one section, and sections that look alike are one core."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial import KDTree

from gleason_jax.grading.grade import Grading, grade_classes
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import Piece, piece_cells
from gleason_jax.grading.strands import CELLS_A_MM, Strand, difference, find_joins, join_pieces
from gleason_jax.grading.svm import Svm
from gleason_jax.grading.thresholds import Thresholds

# A strand is a section if it is this long, or half as long as the slide's longest. Shorter ones are crumbs.
_SHORTEST_SECTION = 3 * CELLS_A_MM
# Every two sections are compared, so only the longest count.
_MOST_SECTIONS = 48
# Beside a stated number of cores, a strand this much shorter than they are is a fragment, not a section.
_FRAGMENT_BELOW = 0.7
# Straight cores have much the same outline, so serial sections must also agree in length, within this share.
_LENGTH_DIFFERS = 0.15


@dataclass(frozen=True)
class Core:
    """The grading is of all its sections. The sizes are of one: that with the most tumor, or else the longest."""

    # For each serial section, the numbers of its pieces, from 1.
    sections: tuple[tuple[int, ...], ...]
    tissue_mm2: float
    # Sums over that section's pieces, so gaps do not count.
    length_mm: float
    tumor_length_mm: float
    grading: Grading

    @property
    def pieces(self) -> tuple[int, ...]:
        return tuple(sorted(itertools.chain(*self.sections)))

    @property
    def involved_pct(self) -> float:
        """The share of its length that is tumor."""
        return 100 * self.tumor_length_mm / self.length_mm


def grade_cores(
    heatmap: Heatmap,
    classes: np.ndarray,
    pieces: Sequence[Piece],
    thresholds: Thresholds,
    svm: Svm | None,
    stated: int | None = None,
) -> tuple[Core, ...]:
    """Every one of the heatmap's `pieces` is in one core. There are `stated` cores, if there is tissue for so many."""
    positions, probabilities, groups = heatmap.cell_positions, heatmap.cell_probabilities, piece_cells(heatmap)
    shares = heatmap.cell_tissue_shares.astype(float)
    strands = [
        Strand((number,), piece.length_mm * CELLS_A_MM, positions[own], shares[own], classes[own])
        for number, (piece, own) in enumerate(zip(pieces, groups, strict=True))
    ]
    cores = []
    for sections in _arrange(strands, stated):
        first, *others = numbers = list(itertools.chain(*sections))
        own = np.sort(np.concatenate([groups[number] for number in numbers]))
        cells = probabilities[own], classes[own], positions[own]
        grading = grade_classes(*cells, thresholds, svm) if others else pieces[first].grading
        tumor_mm, length_mm, tissue_mm2 = max(_sizes([pieces[number] for number in section]) for section in sections)
        numbered = tuple(tuple(number + 1 for number in section) for section in sections)
        cores.append(Core(numbered, tissue_mm2, length_mm, tumor_mm, grading))
    return tuple(cores)


def _sizes(pieces: Sequence[Piece]) -> tuple[float, float, float]:
    return (
        sum(piece.tumor_length_mm for piece in pieces),
        sum(piece.length_mm for piece in pieces),
        sum(piece.tissue_mm2 for piece in pieces),
    )


def _arrange(pieces: Sequence[Strand], stated: int | None) -> list[list[list[int]]]:
    """The pieces' numbers, by core and section, in the order of the pieces."""
    if len(pieces) == 1:
        return [[[0]]]
    sections = _sections(pieces, stated or 1)
    cores = _serial_groups(sections)
    if not stated:
        cores = [core for core in cores if sections[0] in core or not all(_is_debris(one, pieces) for one in core)]
        sections = list(itertools.chain(*cores))
    if stated and len(cores) > stated:
        lengths = sorted((max(section.length for section in core) for core in cores), reverse=True)
        sections = [section for section in sections if section.length >= _FRAGMENT_BELOW * lengths[stated - 1]]
    if stated and len(cores) != stated:
        cores = _serial_groups(sections, stated)
    members = _with_crumbs(sections, pieces)
    return sorted(sorted(members[section] for section in core) for core in cores)


def _sections(pieces: Sequence[Strand], at_least: int) -> list[Strand]:
    """Longest first. If there are too few, the widest breaks are taken to lie between cores."""
    joins = find_joins(pieces)
    for kept in range(len(joins), max(len(joins) - at_least, -1), -1):
        strands = sorted(join_pieces(pieces, joins[:kept]), key=lambda strand: -strand.length)
        count = sum(strand.length >= min(_SHORTEST_SECTION, strands[0].length / 2) for strand in strands)
        if count >= at_least:
            break
    return strands[: max(min(count, _MOST_SECTIONS), at_least)]


def _is_debris(strand: Strand, pieces: Sequence[Strand]) -> bool:
    """True for a short row of small bits, which is more likely part of a shattered core than a core of its own."""
    is_shattered = max(pieces[number].length for number in strand.pieces) < _FRAGMENT_BELOW * strand.length
    return is_shattered and strand.length < _SHORTEST_SECTION


def _serial_groups(sections: Sequence[Strand], count: int | None = None) -> list[list[Strand]]:
    """The sections that look alike together, or else `count` groups of the most alike."""
    if len(sections) <= (count or 1):
        return [[section] for section in sections]
    tree = hierarchy.average([_unlikeness(*pair) for pair in itertools.combinations(sections, 2)])
    groups = {number: [section] for number, section in enumerate(sections)}
    for number, (first, second, height, _) in enumerate(tree, start=len(sections)):
        if len(groups) == count or (count is None and height > 1):
            break
        groups[number] = groups.pop(int(first)) + groups.pop(int(second))
    return list(groups.values())


def _unlikeness(one: Strand, other: Strand) -> float:
    """At most 1 for serial sections."""
    shorter, longer = sorted((one.length, other.length))
    return max(difference(one, other), (1 - shorter / longer) / _LENGTH_DIFFERS)


def _with_crumbs(sections: Sequence[Strand], pieces: Sequence[Strand]) -> dict[Strand, list[int]]:
    """Each section's pieces, with those of no section that lie nearest to it."""
    members = {section: list(section.pieces) for section in sections}
    if crumbs := sorted(set(range(len(pieces))).difference(*members.values())):
        owners = np.repeat(np.arange(len(sections)), [len(section.positions) for section in sections])
        tree = KDTree(np.concatenate([section.positions for section in sections]))
        _, nearest = tree.query([pieces[number].positions.mean(0) for number in crumbs])
        for number, owner in zip(crumbs, owners[nearest], strict=True):
            members[sections[owner]].append(number)
    return {section: sorted(numbers) for section, numbers in members.items()}

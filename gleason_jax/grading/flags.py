"""Reasons to look at a slide twice. The limits are rules of thumb, not validated against errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from gleason_jax.common.vocabulary import CELL_MM2, CELL_UM, NON_TUMOR
from gleason_jax.grading.evidence import suspicious_cells, touching_groups
from gleason_jax.grading.grade import Grading
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import Quality
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.slides.stain import TYPICAL_HE, Density, stain_traits

SUSPICIOUS_CELLS, OBSCURED_TISSUE = "suspicious_cells", "obscured_tissue"

LITTLE_TISSUE_MM2 = 1.0
SMALL_FOCUS_MM2 = 0.2
BLURRED_SHARE = 0.25
UNFAMILIAR_SHARE = 0.5
CLOSE_PROBABILITIES = 0.15

_NAMED_PLACES = 3
# For each of `stain_traits`: its words when low and when high, how far it may lie outside the training
# slides' range, and how far from a typical stain if that range is unknown.
_TRAIT_WORDS = (("paler", "darker"), ("pinker", "bluer"), ("more violet", "redder"))
_TRAIT_MARGINS = np.array([0.25, 0.12, 0.08])
_TRAIT_SPREADS = np.array([0.6, 0.4, 0.25])


@dataclass(frozen=True)
class UsualStain:
    """What a model knows of the stain that it is used to."""

    # The lowest and the highest `stain_traits` of its training slides.
    trait_range: Any = None
    target: Density | None = None


def quality_flags(
    grading: Grading, heatmap: Heatmap, quality: Quality | None, thresholds: Thresholds, stain: UsualStain
) -> dict[str, str]:
    """Each flag that a graded slide raises, with its reason, the gravest first."""
    return dict(
        [
            *(() if grading.is_tumor else _missed_tumor_flags(heatmap, thresholds)),
            *(_image_flags(quality, stain) if quality else ()),
            *_grade_flags(grading, float(heatmap.cell_tissue_shares.sum()) * CELL_MM2),
        ]
    )


def obscured_flags(cells: np.ndarray, mpp: tuple[float, float]) -> dict[str, str]:
    """The flag for a tissue search's `obscured_cells`, if there are any. A slide without tissue can have it too."""
    if not len(cells):
        return {}
    groups = ndimage.value_indices(touching_groups(cells)).values()
    marks = sorted((cells[own] for own in groups), key=len, reverse=True)
    middles = np.array([mark[np.square(mark - mark.mean(0)).sum(1).argmin()] for mark in marks])
    where = _look_at(middles, (CELL_UM / mpp[0], CELL_UM / mpp[1]))
    area = f"{len(cells) * CELL_MM2:.2f} mm²"
    return {OBSCURED_TISSUE: f"In {area}, ink or blur may hide tissue, or ink may have been taken for it. {where}"}


def _missed_tumor_flags(heatmap: Heatmap, thresholds: Thresholds) -> Iterator[tuple[str, str]]:
    probabilities, positions = heatmap.cell_probabilities, heatmap.cell_positions
    suspicious = suspicious_cells(probabilities, thresholds, positions)
    if not (count := np.count_nonzero(suspicious)):
        return
    positions = positions[suspicious][probabilities[suspicious, NON_TUMOR].argsort(kind="stable")]
    # The most tumor-like cell of each group, the most tumor-like group first.
    foci = positions[np.sort(np.unique(touching_groups(positions), return_index=True)[1])]
    cells = "1 cell looks" if count == 1 else f"{count} cells look"
    where = _look_at(foci, heatmap.pitch_px, heatmap.origin_px)
    yield SUSPICIOUS_CELLS, f"Called non-tumor, but {cells} like tumor (a cell is a {CELL_UM} µm square). {where}"


def _look_at(cells: np.ndarray, pitch_px: tuple[float, float], origin_px: tuple[float, float] = (0, 0)) -> str:
    centers = (cells[:_NAMED_PLACES, ::-1] + 0.5) * pitch_px + origin_px
    places = "; ".join(f"x {x:.0f}, y {y:.0f}" for x, y in centers)
    more = f", and {len(cells) - _NAMED_PLACES} more" if len(cells) > _NAMED_PLACES else ""
    return f"Look at {places} (level-0 pixels){more}."


def _grade_flags(grading: Grading, tissue_mm2: float) -> Iterator[tuple[str, str]]:
    if tissue_mm2 < LITTLE_TISSUE_MM2:
        yield "little_tissue", f"There is only {tissue_mm2:.2f} mm² of tissue."
    if grading.is_tumor and (tumor_mm2 := tissue_mm2 * grading.tumor_pct / 100) < SMALL_FOCUS_MM2:
        yield "small_focus", f"The grade rests on {tumor_mm2:.2f} mm² of tumor."
    if grading.probabilities:
        (first, p), (second, q), *_ = sorted(grading.probabilities.items(), key=lambda item: -item[1])
        if p - q < CLOSE_PROBABILITIES:
            yield "uncertain_grade", f"{first} ({p:.2f}) is hardly likelier than {second} ({q:.2f})."


def _image_flags(quality: Quality, stain: UsualStain) -> Iterator[tuple[str, str]]:
    if (unfamiliar := quality.unfamiliar_share or 0) > UNFAMILIAR_SHARE:
        reason = f"{unfamiliar:.0%} of the tissue is unlike what the model was trained on. It may not be prostate."
        yield "unfamiliar_tissue", reason
    if quality.blurred_share > BLURRED_SHARE:
        yield "blur", f"{quality.blurred_share:.0%} of the cells look out of focus."
    if stain.trait_range:
        (low, high), usual = np.array(stain.trait_range, float), "the training slides'"
    else:
        typical, usual = stain_traits(stain.target or TYPICAL_HE), "a usual H&E stain"
        low, high = typical - _TRAIT_SPREADS, typical + _TRAIT_SPREADS
    traits = stain_traits(quality.stain_density)
    is_out = np.stack([traits < low - _TRAIT_MARGINS, traits > high + _TRAIT_MARGINS], axis=1)
    if words := np.array(_TRAIT_WORDS)[is_out].tolist():
        yield "unusual_stain", f"The stain is far {' and '.join(words)} than {usual}."

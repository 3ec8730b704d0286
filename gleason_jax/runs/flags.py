"""Reasons to look at a graded slide twice. The limits are rules of thumb, not validated against errors."""

from collections.abc import Iterator

import numpy as np

from gleason_jax.grading.grade import Grading
from gleason_jax.models.model import ModelSettings
from gleason_jax.runs.results import Quality
from gleason_jax.stain import TYPICAL_HE, stain_traits
from gleason_jax.vocabulary import GRADES

LITTLE_TISSUE_MM2 = 1.0
SMALL_FOCUS_MM2 = 0.2
BLURRED_SHARE = 0.25
DISPUTED_SHARE = 0.35
CLOSE_PROBABILITIES = 0.15

# For each of `stain_traits`: its words when low and when high, how far it may lie outside the training
# slides' range, and how far from a typical stain if that range is unknown.
_TRAIT_WORDS = (("paler", "darker"), ("pinker", "bluer"), ("more violet", "redder"))
_TRAIT_MARGINS = np.array([0.25, 0.12, 0.08])
_TRAIT_SPREADS = np.array([0.6, 0.4, 0.25])


def quality_flags(grading: Grading, tissue_mm2: float, quality: Quality | None, model: ModelSettings) -> dict[str, str]:
    return dict([*_tissue_flags(grading, tissue_mm2), *(_image_flags(quality, model) if quality else ())])


def _tissue_flags(grading: Grading, tissue_mm2: float) -> Iterator[tuple[str, str]]:
    if tissue_mm2 < LITTLE_TISSUE_MM2:
        yield "little_tissue", f"There is only {tissue_mm2:.2f} mm² of tissue."
    if grading.grade != GRADES[0] and (tumor_mm2 := tissue_mm2 * grading.tumor_pct / 100) < SMALL_FOCUS_MM2:
        yield "small_focus", f"The grade rests on {tumor_mm2:.2f} mm² of tumor."
    if grading.probabilities:
        (first, p), (second, q), *_ = sorted(grading.probabilities.items(), key=lambda item: -item[1])
        if p - q < CLOSE_PROBABILITIES:
            yield "uncertain_grade", f"{first} ({p:.2f}) is hardly likelier than {second} ({q:.2f})."


def _image_flags(quality: Quality, model: ModelSettings) -> Iterator[tuple[str, str]]:
    if quality.disputed_share > DISPUTED_SHARE:
        yield "networks_disagree", f"The ensemble's networks disagree on {quality.disputed_share:.0%} of the cells."
    if quality.blurred_share > BLURRED_SHARE:
        yield "blur", f"{quality.blurred_share:.0%} of the cells look out of focus."
    if known := model.provenance.get("stain_range"):
        (low, high), usual = np.array(known, float), "the training slides'"
    else:
        typical, usual = stain_traits(model.stain_target or TYPICAL_HE), "a usual H&E stain"
        low, high = typical - _TRAIT_SPREADS, typical + _TRAIT_SPREADS
    traits = stain_traits(quality.stain_density)
    is_out = np.stack([traits < low - _TRAIT_MARGINS, traits > high + _TRAIT_MARGINS], axis=1)
    if words := np.array(_TRAIT_WORDS)[is_out].tolist():
        yield "unusual_stain", f"The stain is far {' and '.join(words)} than {usual}."

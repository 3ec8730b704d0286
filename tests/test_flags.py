from dataclasses import replace

import numpy as np
import pytest

from gleason_jax.common.vocabulary import GP3, GP4
from gleason_jax.grading.flags import UsualStain, quality_flags
from gleason_jax.grading.grade import grade_heatmap
from gleason_jax.grading.result import Quality
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model
from gleason_jax.slides.stain import TYPICAL_HE
from tests.heatmaps import SURE, core, heatmap_of, svm_for

SETTINGS = load_model().with_settings(provenance={}, thresholds=Thresholds()).settings
SOUND = Quality(blurred_share=0.1, stain_density=TYPICAL_HE, unfamiliar_share=0.1)
TUMOR = core((GP3, slice(6), slice(40)))


def flags(heatmap, quality=SOUND, svm=None, settings=SETTINGS):
    stain = UsualStain(settings.provenance.get("stain_range"), settings.stain_target)
    return quality_flags(grade_heatmap(heatmap, settings.thresholds, svm), heatmap, quality, settings.thresholds, stain)


def test_a_sound_slide_has_no_flag():
    assert flags(heatmap_of(TUMOR), svm=svm_for(1)) == flags(heatmap_of(core()), svm=svm_for(1)) == {}


@pytest.mark.parametrize(
    ("flag", "words", "classes", "changes", "svm"),
    [
        ("little_tissue", "0.79 mm²", TUMOR[:, :8], {}, None),
        ("small_focus", "0.10 mm²", core((GP3, slice(6), 0)), {}, None),
        ("uncertain_grade", "than GG3", np.where(np.arange(100) < 15, GP4, TUMOR), {}, svm_for(3)),
        ("blur", "50%", TUMOR, {"blurred_share": 0.5}, None),
        ("unusual_stain", "paler", TUMOR, {"stain_density": (0.07, 0.15, 0.09)}, None),
        ("unfamiliar_tissue", "70%", TUMOR, {"unfamiliar_share": 0.7}, None),
        ("suspicious_cells", "3 cells", core((GP4, 0, slice(3))), {}, svm_for(0)),
    ],
)
def test_each_flag_has_its_cause(flag, words, classes, changes, svm):
    found = flags(heatmap_of(classes), replace(SOUND, **changes), svm)
    assert list(found) == [flag] and words in found[flag]


def test_the_stain_is_compared_with_the_training_slides():
    narrow = SETTINGS.model_copy(update={"provenance": {"stain_range": [[-2, -0.9, -0.6], [-1.5, -0.7, -0.5]]}})
    assert "darker than the training" in flags(heatmap_of(TUMOR), settings=narrow)["unusual_stain"]


def test_suspicious_cells_are_located_with_the_most_tumor_like_first():
    heatmap = replace(heatmap_of(core((GP3, 1, slice(0, 100, 25)))), pitch_px=(200, 300), origin_px=(10, 20))
    heatmap.probabilities[4, 60] = 0, 0, 1, 0
    reason = flags(heatmap)["suspicious_cells"]
    assert (
        "5 cells" in reason
        and "Look at x 12110, y 1370; x 110, y 470; x 5110, y 470 (" in reason
        and "2 more" in reason
    )


def test_cells_short_of_the_threshold_are_suspicious_only_together():
    halfway = np.array([SURE[0], (0.45, 0.55, 0, 0)])
    assert not flags(heatmap_of(core((1, 2, 30)), halfway))
    assert "2 cells" in flags(heatmap_of(core((1, 2, slice(30, 32))), halfway))["suspicious_cells"]

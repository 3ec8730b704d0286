from types import SimpleNamespace

import numpy as np
import pytest

from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.fitting import GradedCells, fit_second_stage
from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.isup import grade_index
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.training.composites import make_composites
from gleason_jax.training.held_out import compare_contexts

SURE = np.eye(4) * 0.98 + 0.005
# By grade group: cells of each class.
COUNTS = [(100, 0, 0, 0), (70, 30, 0, 0), (50, 35, 15, 0), (50, 15, 35, 0), (50, 0, 50, 0)]


def cohort(cells=SURE, groups=range(5), with_shares=False):
    generator, slides = np.random.default_rng(0), []
    for number, group in enumerate(list(groups) * 12):
        counts = (np.array(COUNTS[group]) * generator.uniform(0.8, 1.2, 4)).astype(int)
        shares = tuple(counts[1:] / counts[1:].sum()) if with_shares and group else None
        slides.append(GradedCells(cells.repeat(counts, 0), group, str(number), shares))
    return slides


def test_thresholds_that_the_data_cannot_improve_keep_the_papers_values():
    stage = fit_second_stage(cohort())
    assert stage.thresholds == Thresholds() and stage.report["cross_validated_agreement"] == 1


@pytest.mark.parametrize("with_shares", [False, True])
def test_a_threshold_follows_a_timid_network(with_shares):
    timid = SURE.copy()
    timid[2] = 0.01, 0.55, 0.44, 0
    stage = fit_second_stage(cohort(timid, with_shares=with_shares))
    assert stage.thresholds == Thresholds(gp4_over_gp3=0.4)
    unseen = timid.repeat((61, 13, 40, 0), 0)
    assert grade_cells(unseen, stage.thresholds, stage.svm).grade == "GG3"


def test_there_is_no_svm_unless_every_grade_is_there():
    assert fit_second_stage(cohort(groups=[0, 1, 4])).svm is None
    assert fit_second_stage([]).svm is None


def test_composites_draw_on_one_fold_and_are_graded_by_the_rule():
    slide = SimpleNamespace(source=SimpleNamespace(is_patch=False))
    held_out = [
        SimpleNamespace(
            image=slide, fold=fold, labels=np.full(9, label), probabilities=np.tile(SURE[label] + fold / 1000, (9, 1))
        )
        for fold in range(2)
        for label in range(4)
    ]
    composites = make_composites(held_out, list("abcdefgh"), 200, 0)
    assert {made.case for made in composites if made.grade_group in (1, 2)} == {"b", "f"}, "their GP3 slides"
    assert {grade_index(made.grade_group) for made in composites} == set(range(5))
    assert min(np.mean(made.probabilities[:, 0] < 0.5) for made in composites if made.grade_group) < 0.02, "small foci"
    for made in composites:
        assert np.ptp(made.probabilities.sum(1)) < 1e-9
        assert grade_cells(made.probabilities, Thresholds(), None).grade == GRADES[grade_index(made.grade_group)]


def test_tissue_is_the_default_only_where_it_is_as_accurate():
    labels = np.arange(40) % 4
    right, wrong = SURE[labels], SURE[np.where(np.arange(40) < 8, 0, labels)]
    assert [compare_contexts(labels, *pair)[0] for pair in ((right, right), (right, wrong), (wrong, right))] == [
        "tissue",
        "tissue",
        "window",
    ]


def test_outlines_that_take_in_benign_tissue_do_not_make_benign_slides_tumor():
    murky = np.array([(0.55, 0.45, 0, 0), *SURE[1:]])
    real = [GradedCells(murky.repeat(COUNTS[n % 2], 0), n % 2, str(n)) for n in range(12)]
    outlined = [GradedCells(murky.repeat(COUNTS[1], 0), 1, str(n % 12), class_shares=(0, 1, 0, 0)) for n in range(60)]
    assert fit_second_stage(outlined).thresholds.non_tumor == 0.6
    assert fit_second_stage(real + outlined).thresholds.non_tumor == 0.2


def test_stray_false_cells_do_not_make_the_threshold_miss_tumor():
    slide = SimpleNamespace(source=SimpleNamespace(is_patch=False))
    cells = [np.tile(SURE[label], (100, 1)) for label in range(4)]
    cells[0][:2] = 0.12, 0.88, 0, 0
    cells[1][:40] = 0.35, 0.65, 0, 0
    held_out = [
        SimpleNamespace(image=slide, fold=0, labels=np.full(100, n), probabilities=cells[n]) for n in range(4)
    ] * 5
    assert fit_second_stage(make_composites(held_out, list(map(str, range(20))), 150, 0)).thresholds.non_tumor == 0.4


def high_grade_slide(group, number, is_exact=True):
    """The network sees two cells of GP5 in a 4+4 slide, and seven in a 4+5. Neither is plenty."""
    counts = np.add([*COUNTS[:4], (50, 0, 78, 2), (50, 0, 73, 7)][group], (number % 17, 0, 0, 0))
    told = group if is_exact else min(group, 4)
    return GradedCells(SURE.repeat(counts, 0), told, str(number), is_group_exact=is_exact)


@pytest.mark.parametrize(("is_exact", "groups"), [(True, [4, 5]), (False, [5, 5])])
def test_enough_real_slides_keep_gg4_and_gg5_apart(is_exact, groups):
    stage = fit_second_stage([high_grade_slide(number % 6, number, is_exact) for number in range(60)])
    gradings = [high_grade_slide(group, 101).grading(stage.thresholds, stage.svm) for group in (4, 5)]
    assert [grading.grade_group for grading in gradings] == groups
    assert ("cross_validated_grade_group_agreement" in stage.report) == is_exact
    for grading in gradings:
        assert list(grading.probabilities) == list(GRADES) and grading.probabilities["GG4-5"] > 0.5


def test_benign_cells_alone_give_no_composites():
    slide = SimpleNamespace(source=SimpleNamespace(is_patch=False))
    held_out = [SimpleNamespace(image=slide, fold=0, labels=np.full(9, n), probabilities=SURE[[0] * 9]) for n in (0, 5)]
    assert make_composites(held_out, ["a", "b"], 10, 0) == []

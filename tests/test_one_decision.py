"""Score, group, grade, shares and probabilities are one decision, whatever the second stage."""

from dataclasses import astuple, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from gleason_jax.common.vocabulary import GP3, GP4, GP5, GRADES
from gleason_jax.grading.evidence import suspicious_cells
from gleason_jax.grading.grade import Grading, combine_gradings, grade_cells, grade_heatmap, highest_grading
from gleason_jax.grading.isup import gleason_score, grade_group
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.models.folder import load_model
from tests.heatmaps import GLASS, core, heatmap_of, random_cells, random_heatmap, random_svm, svm_for

PAPER = Thresholds()
STARTER = load_model()
FITTED = [None, STARTER.svm, load_model(Path(__file__).with_name("released") / "model").svm]
ONE_TRACK = [None, *map(svm_for, range(5))]
generators = st.integers(0, 10**6).map(np.random.default_rng)
many = settings(max_examples=200)


def any_svm(generator):
    return FITTED[generator.integers(len(FITTED))] if generator.random() < 0.3 else random_svm(generator)


def shares(grading):
    return np.array([grading.gp3_pct, grading.gp4_pct, grading.gp5_pct]) / 100


def scores(classes, svms=ONE_TRACK):
    return {grade_heatmap(heatmap_of(classes), PAPER, svm).gleason_score for svm in svms}


@many
@given(generators)
def test_nothing_in_a_grading_contradicts_the_rest_or_the_heatmap(generator):
    heatmap, svm = random_heatmap(generator), any_svm(generator)
    grading, classes = grade_heatmap(heatmap, PAPER, svm), cell_classes(heatmap.cell_probabilities, PAPER)
    score = gleason_score(shares(grading))
    assert grading.gleason_score == "+".join(map(str, score or ()))
    assert (grading.grade_group, grading.grade) == (grade_group(score), GRADES[min(grade_group(score), 4)])
    assert grading.tumor_pct == pytest.approx(100 * np.mean(classes > 0) if score else 0)
    if score:
        counted = np.bincount(classes.clip(max=np.flatnonzero(shares(grading))[-1] + 1), minlength=4)[1:]
        np.testing.assert_allclose(shares(grading), counted / counted.sum(), atol=1e-9)
    if svm:
        assert sum(grading.probabilities.values()) == pytest.approx(1)
        assert all(
            0 <= p < grading.probabilities[grading.grade]
            for g, p in grading.probabilities.items()
            if g != grading.grade
        )


@many
@given(generators)
def test_turning_gp3_cells_into_gp4_or_gp5_never_lowers_the_grade(generator):
    heatmap, svm = random_heatmap(generator), any_svm(generator)
    cells, positions = heatmap.cell_probabilities, heatmap.cell_positions
    gp3, gp5_share = np.flatnonzero(cell_classes(cells, PAPER) == GP3), generator.choice([0, 0.1, 1])
    groups = []
    for turned in np.split(generator.permutation(gp3), [0, 1, 2, 3, 4, 6, 8, 12, 20, 40, 80, 160]):
        patterns = random_cells(generator, np.where(generator.random(len(turned)) < gp5_share, GP5, GP4))[:, 1:]
        cells[turned, 1:] = patterns / patterns.sum(1, keepdims=True) * (1 - cells[turned, :1])
        groups.append(grade_cells(cells, PAPER, svm, positions).grade_group)
    assert groups == sorted(groups)


@many
@given(generators)
def test_repeating_a_section_changes_nothing(generator):
    once, svm = random_heatmap(generator), any_svm(generator)
    apart = np.pad(once.probabilities, ((0, 1), (0, 0), (0, 0)), constant_values=np.nan)
    thrice = replace(once, probabilities=np.concatenate([apart, apart[:, ::-1], apart]))
    for one, other in zip(*(astuple(grade_heatmap(heatmap, PAPER, svm)) for heatmap in (once, thrice)), strict=True):
        assert one == pytest.approx(other)


@many
@given(generators)
def test_a_slide_has_tumor_or_a_pattern_only_if_one_of_its_pieces_has(generator):
    heatmap, svm = random_heatmap(generator), any_svm(generator)
    numbers = ndimage.label(heatmap.mask, np.ones((3, 3)))[0][heatmap.mask]
    pieces = [
        grade_cells(heatmap.cell_probabilities[numbers == n], PAPER, svm, heatmap.cell_positions[numbers == n])
        for n in np.unique(numbers)
    ]
    worst = [np.flatnonzero(shares(one)).max(initial=-1) for one in (grade_heatmap(heatmap, PAPER, svm), *pieces)]
    assert worst[0] == max(worst[1:])


@many
@given(generators)
def test_a_slide_without_a_suspicious_cell_is_surely_non_tumor_to_the_starter(generator):
    cells = generator.dirichlet([generator.uniform(2, 20), 1, 1, 1], generator.integers(1, 500))
    cells = np.concatenate([cells[cells[:, 0] > 0.5], [(0.51, 0.49, 0, 0)]])
    thresholds = STARTER.settings.thresholds
    assert not suspicious_cells(cells, thresholds, np.argwhere(np.ones((1, len(cells))))).any()
    assert grade_cells(cells, thresholds, STARTER.svm).probabilities["non-tumor"] >= 0.9


@pytest.mark.parametrize("pattern", [GP3, GP4, GP5])
def test_a_stray_cell_raises_no_grade(pattern):
    gp3_focus = GP3, slice(0, 4), slice(0, 2)
    assert scores(core((pattern, 3, 50))) == scores(core((pattern, 3, slice(0, 100, 20)))) == {""}
    assert scores([[pattern]]) == {""}
    assert scores(core(gp3_focus, (pattern, 3, 50))) == scores(core(gp3_focus, (pattern, 1, 1))) == {"3+3"}
    assert scores(core((GP4, slice(6), slice(5)), (max(pattern, GP4), 1, 1))) == {"4+4"}


def test_plenty_counts_whatever_the_svm_says():
    tumor, eight_cells = (GP3, slice(6), slice(80)), (slice(2), slice(4))
    assert scores(core((GP3, *eight_cells), length=1000)) == {"3+3"}
    assert scores(core(tumor, (GP4, *eight_cells))) == {"3+4"}
    assert scores(core(tumor, (GP4, slice(0, 6, 2), slice(0, 80, 2)))) == {"3+4"}, "none of them touch"
    assert scores(core(tumor, (GP5, *eight_cells))) == {"3+5"}
    assert scores(core(tumor, (GP4, slice(6), slice(65)))) == {"4+3"}


def test_the_svm_decides_what_is_doubtful():
    tumor, three_cells = (GP3, slice(6), slice(20)), (0, slice(3))
    for classes, grades, without, counted in (
        (core((GP3, *three_cells)), (0, 1), "", "3+3"),
        (core(tumor, (GP4, *three_cells)), (1, 2), "3+3", "3+4"),
        (core(tumor, (GP5, *three_cells)), (1, 4), "3+3", "3+5"),
    ):
        assert [scores(classes, [svm]) for svm in (*map(svm_for, grades), None)] == [{without}, {counted}, {counted}]
        assert grade_heatmap(heatmap_of(classes), PAPER, svm_for(grades[0])).rule_score == counted


def test_an_svm_that_believes_in_little_gp4_but_not_in_more_cannot_lower_the_grade():
    def by_group(features):
        return np.eye(6)[1 + (abs(features[:, 1] - 0.02) < 0.005)]

    svm = SimpleNamespace(
        group_probabilities=by_group, probabilities=lambda features: by_group(features)[:, :5], keeps_gg5_apart=False
    )
    found = [scores(core((GP3, slice(6), slice(20)), (GP4, 0, slice(cells))), [svm]) for cells in range(2, 9)]
    assert found == [{"3+3"}, *[{"3+4"}] * 6]


def test_a_small_focus_is_not_diluted_by_other_cores():
    focus, gap = core((GP3, slice(2), slice(3))), np.full((1, 100), GLASS)
    assert scores(np.concatenate([focus, *[gap, core()] * 11]), [STARTER.svm]) == {"3+3"}


def test_a_grade_whose_pattern_is_absent_has_no_probability():
    grading = grade_heatmap(heatmap_of(core((GP3, slice(6), slice(50)))), PAPER, svm_for(4))
    assert grading.probabilities == {"non-tumor": 0, "GG1": 1, "GG2": 0, "GG3": 0, "GG4-5": 0}


def test_an_overruled_svm_makes_a_close_call():
    grading = grade_heatmap(heatmap_of(core((GP3, slice(6), slice(50)), (GP4, slice(6), slice(20)))), PAPER, svm_for(3))
    assert grading.grade == "GG2" and 0 < grading.probabilities["GG2"] - grading.probabilities["GG3"] < 0.1


@pytest.mark.parametrize(
    ("grade", "percents", "score", "group"),
    [
        ("non-tumor", (100, 0, 0), "", 0),
        ("GG1", (19, 81, 0), "3+3", 1),
        ("GG4-5", (90, 10, 0), "4+4", 4),
        ("GG4-5", (10, 60, 30), "4+5", 5),
    ],
)
def test_a_stored_grade_that_its_shares_do_not_give_keeps_a_score_of_its_own(grade, percents, score, group):
    grading = Grading(grade, {}, 5, *percents, "GG3", "4+3")
    assert (grading.gleason_score, grading.grade_group) == (score, group)


def test_the_overall_score_pools_tumor_by_area():
    gp3, gp4, benign = (
        grade_cells(np.eye(4).repeat(n, 0), PAPER, None) for n in ((50, 50, 0, 0), (80, 0, 20, 0), (9, 0, 0, 0))
    )
    stored_benign = replace(benign, tumor_pct=2, gp5_pct=100)
    overall = combine_gradings([(gp3, 6), (gp4, 5), (stored_benign, 9)])
    assert (overall.gleason_score, overall.gp4_pct, overall.tumor_pct) == ("3+4", 25, pytest.approx(20))
    assert highest_grading([gp3, gp4, benign]) is gp4
    assert combine_gradings([(benign, 3)]) == combine_gradings([]) == benign

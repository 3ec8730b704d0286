"""What a grade says of a slide's cells, and that their labels can be recovered from it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from experiments.composite_slides import Composite, make_composites, recovery
from gleason_jax.common.errors import UsageError
from gleason_jax.grading.isup import gleason_score, grade_group
from gleason_jax.slides.labels import Label
from gleason_jax.tables.grades import GRADE_GROUPS, StatedGrade
from gleason_jax.training.bags.kinds import bag_of, expected_label_counts
from gleason_jax.training.bags.labelling import Bag, infer_labels, tumor_odds
from gleason_jax.training.bags.rounds import ROUNDS_FROM_NOTHING, label_bags, sample_by_grade
from gleason_jax.training.data.source import Source
from gleason_jax.training.data.source_tables import table_sources

SURE = np.eye(4) * 0.96 + 0.01
BENIGN_ODDS = tumor_odds(SURE[[0] * 10])


def scored(*score):
    return StatedGrade(GRADE_GROUPS[score], score=score)


def slide(looks, grade=None, labels=None, **source):
    """A slide with so many cells that look like each class."""
    truth = np.arange(4).repeat(looks)
    if labels is None:
        labels = np.full(len(truth), Label.NON_TUMOR if grade and not grade.group else Label.UNLABELLED)
    return Composite(Source(Path("slide"), **source).with_grade(grade), truth, truth, np.array(labels, np.uint8))


def counts_after(*slides):
    benign = slide((20, 0, 0, 0), StatedGrade(0))
    return [list(one.label_counts) for one in label_bags([benign, *slides], Path(), lambda one: SURE[one.truth])[1:]]


def test_cell_labels_are_recovered_from_the_grades_of_composite_slides():
    generator = np.random.default_rng(0)
    classes, origins = np.arange(4).repeat(3000), np.arange(12000) // 100
    # Each origin has a look of its own, and the patterns are more like each other than like benign tissue.
    centers = np.pad([(0, 0, 0, 0), (4, 3, 0, 0), (4, 0, 3, 0), (4, 0, 0, 3)], ((0, 0), (0, 4)))
    features = centers[classes] + generator.normal(0, 0.8, (12000, 8)) + generator.normal(0, 0.3, (120, 8))[origins]
    slides, classify = make_composites(classes, origins, 200, 100, 0), None
    found = []
    for number in range(ROUNDS_FROM_NOTHING):
        labels = np.concatenate([one.cell_labels for one in label_bags(slides, Path(), classify, number)])
        cells = np.concatenate([one.numbers for one in slides])[labels < Label.TUMOR]
        head = LogisticRegression(class_weight="balanced").fit(features[cells], labels[labels < Label.TUMOR])

        def classify(one, head=head):
            return head.predict_proba(features[one.numbers])

        found.append(recovery(slides, [classify(one).argmax(1) for one in slides]))
    assert min(found[0].values()) < 0.7, "giving each cell its slide's grade is not enough"
    assert len(found[-1]) == 5 and min(found[-1].values()) > 0.85


@pytest.mark.parametrize("score", GRADE_GROUPS)
def test_whatever_the_classifier_says_the_labels_have_the_stated_score(score):
    generator = np.random.default_rng(score)
    for _ in range(100):
        probabilities = generator.dirichlet(generator.uniform(0.05, 3, 4), generator.integers(3, 200))
        for grade in (scored(*score), StatedGrade(GRADE_GROUPS[score])):
            counts = np.bincount(infer_labels(probabilities, Bag(grade), BENIGN_ODDS), minlength=6)[1:4]
            found = gleason_score(counts / counts.sum())
            assert found == score if grade.score else grade_group(found) == grade.group


@pytest.mark.parametrize(
    ("looks", "grade", "expected"),
    [
        ((50, 30, 10, 0), scored(3, 4), [50, 30, 10, 0, 0, 0]),
        ((996, 4, 0, 0), scored(3, 3), [996, 4, 0, 0, 0, 0]),
        ((50, 40, 0, 0), scored(4, 3), [50, 18, 22, 0, 0, 0]),
        ((50, 5, 25, 10), scored(4, 5), [50, 0, 25, 10, 5, 0]),
        # A missed tumor is not taught as benign.
        ((90, 0, 0, 0), scored(4, 4), [0, 0, 3, 0, 0, 87]),
        # A bare Grade Group leaves the choice of score to the cells.
        ((50, 30, 0, 10), scored(4, 4), [50, 0, 40, 0, 0, 0]),
        ((50, 30, 0, 10), StatedGrade(4), [50, 30, 0, 10, 0, 0]),
        ((50, 0, 40, 0), StatedGrade(4), [50, 0, 40, 0, 0, 0]),
        ((50, 0, 0, 40), StatedGrade(4, is_4_or_5=True), [50, 0, 0, 40, 0, 0]),
        ((50, 30, 0, 0), StatedGrade(0), [80, 0, 0, 0, 0, 0]),
    ],
)
def test_what_a_grade_makes_of_a_slides_cells(looks, grade, expected):
    assert counts_after(slide(looks, grade)) == [expected]


def test_a_reported_share_of_pattern_4_is_kept():
    assert counts_after(slide((50, 40, 0, 0), scored(3, 4), pattern_shares=(0.7, 0.3, 0))) == [[50, 28, 12, 0, 0, 0]]


def test_a_cases_grade_holds_for_its_highest_slide_alone():
    case = {"case": "a", "case_grade": scored(4, 3)}
    benign, mild, highest = (slide(looks, **case) for looks in ((30, 0, 0, 0), (20, 10, 0, 0), (20, 3, 7, 0)))
    assert counts_after(benign, mild, highest) == [[30, 0, 0, 0, 0, 0], [20, 0, 0, 0, 10, 0], [20, 3, 7, 0, 0, 0]]
    assert counts_after(benign, slide((20, 3, 7, 0), scored(4, 3), **case))[0] == [30, 0, 0, 0, 0, 0]


def test_a_coarse_outline_loses_its_benign_cells_and_a_fine_one_only_gains_patterns():
    labels = [Label.NON_TUMOR] * 5 + [Label.TUMOR] * 35
    coarse = slide((20, 14, 6, 0), scored(3, 4), labels, mask=Path("mask"), mask_scheme="karolinska")
    fine = replace(coarse, source=replace(coarse.source, is_coarse=False))
    assert counts_after(coarse, fine) == [[20, 14, 6, 0, 0, 0], [5, 29, 6, 0, 0, 0]]
    assert expected_label_counts(coarse).tolist() == [5, 24, 12, 0, 0, 0]
    assert bag_of(replace(fine, cell_labels=fine.truth)) is None


def test_a_round_takes_few_of_many_slides_and_every_grade():
    slides = [slide((1, 0, 0, 0), scored(4, 5) if number == 7 else scored(3, 3)) for number in range(2000)]
    chosen = sample_by_grade(slides, 100, 0)
    assert len(chosen) == 101 and any(one is slides[7] for one in chosen)


def sources_of(tmp_path, *lines):
    (table := tmp_path / "table.csv").write_text("\n".join(lines))
    return [(source.grade_group, source.case_grade and source.case_grade.group) for source in table_sources(table)]


def test_a_case_grade_reaches_all_slides_of_its_case(tmp_path):
    rows = "a,1,,4+3", "b,1,3+3,", "c,2,,benign", "d,2,,benign", "e,3,,GG2", "f,4,GG5,"
    expected = [(None, 3), (1, 3), (0, 0), (0, 0), (2, 2), (5, None)]
    assert sources_of(tmp_path, "slide,case,grade,Case grade", *rows) == expected


def test_a_grade_that_is_filled_down_each_case_is_the_cases(tmp_path, caplog):
    rows = [f"{case}{number},{case},GG{case}" for case in (1, 2, 3) for number in range(3)]
    assert sources_of(tmp_path, "slide,case,grade", *rows)[::3] == [(None, 1), (None, 2), (None, 3)]
    assert "highest slide" in caplog.text
    assert sources_of(tmp_path, "slide,case,grade", *rows, "x,3,benign")[0] == (1, None)
    assert sources_of(tmp_path, "slide,case,grade,case_grade", *(f"{row}," for row in rows))[0] == (1, None)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(["a,1,,3+4", "b,1,,4+3"], "differ"), (["a,1,4+4,3+4"], "higher grade"), (["a,,,3+4"], "no case is named")],
)
def test_case_grades_that_cannot_hold_are_refused(tmp_path, rows, cause):
    with pytest.raises(UsageError, match=cause):
        sources_of(tmp_path, "slide,case,grade,case_grade", *rows)

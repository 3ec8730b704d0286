"""Cores and cases, from drawn heatmaps."""

import csv
import itertools
from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.case_result import gather_cases
from gleason_jax.grading.isup import grade_group
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model
from gleason_jax.results.tables import write_tables
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.tissue import find_tissue
from tests.heatmaps import heatmap_of, random_heatmap, random_svm

STARTER = load_model()
BY_RULE = replace(STARTER.with_settings(thresholds=Thresholds()), svm=None)
CELL_MM = 0.128


def core(length=10, at=(3, 3), angle=0, bend=0, tumor=(), breaks=(), width=0.7):
    """A needle core in mm. `tumor` holds (from, to, class) and `breaks` (from, to), along it."""
    along = np.arange(0, length, 0.05)
    heading = np.radians(angle + bend * (along / length) ** 2)
    points = at + 0.05 * np.cumsum(np.stack([np.cos(heading), np.sin(heading)], 1), 0)
    classes = np.zeros(len(along), int)
    for start, stop, value in (*tumor, *((*gap, -1) for gap in breaks)):
        classes[(along >= start) & (along < stop)] = value
    return points, classes, width


def heatmap(*cores):
    extent = np.concatenate([points for points, *_ in cores]).max(0) + 1
    grid = np.full(np.ceil(extent[::-1] / CELL_MM).astype(int), -1)
    y, x = (np.indices(grid.shape) + 0.5) * CELL_MM
    for points, classes, width in cores:
        inside = shapely.contains_xy(shapely.LineString(points).buffer(width / 2, cap_style="flat"), x, y)
        grid[inside] = classes[np.hypot(x[inside, None] - points[:, 0], y[inside, None] - points[:, 1]).argmin(1)]
    return heatmap_of(grid)


def slide(drawn, stated=None, model=BY_RULE, name="s.svs", case="c", **columns):
    area = drawn.mask.sum() * CELL_MM**2
    result = SlideResult(name, "graded", "", "tissue", tissue_mm2=area, case=case, other_columns=columns)
    return model.second_stage.graded(replace(result, stated_cores=stated), drawn)


def layout(result):
    """For each core, the number of pieces in each of its sections."""
    return [[len(section) for section in one.sections] for one in result.cores]


@pytest.mark.parametrize("angle", [0, 20, 45, 90])
@pytest.mark.parametrize("bend", [0, 70])
def test_fragments_end_to_end_are_one_core_whose_gaps_do_not_count(angle, bend):
    drawn = core(14, (15, 3), angle, bend, tumor=[(2, 7, 2)], breaks=[(4, 4.5), (9, 10.5)])
    result = slide(heatmap(drawn))
    (found,) = result.cores
    assert layout(result) == [[3]] and found.grading == result.grading
    assert (found.length_mm, found.tumor_length_mm) == pytest.approx((12, 4.5), abs=0.6)
    assert found.involved_pct == pytest.approx(37.5, abs=5)


def test_a_core_in_two_equal_halves_or_in_round_bits_is_one_core():
    assert layout(slide(heatmap(core(10.4, breaks=[(5, 5.4)])))) == [[2]]
    bits = slide(heatmap(core(5.5, breaks=[(n + 0.75, n + 1.15) for n in np.arange(4) * 1.15])))
    assert layout(bits) == [[5]]
    rows = core(3, breaks=[(0.8, 1.1), (1.9, 2.2)]), core(1.9, (3, 8), tumor=[(0, 2, 1)], breaks=[(0.8, 1.1)])
    assert layout(slide(heatmap(*rows))) == [[5]]


@pytest.mark.parametrize(
    "places",
    [
        [((3, 3), 0), ((3.4, 6.05), 4), ((2.7, 9.1), -5)],
        [((3, 3), 0), ((3, 4.2), 0), ((3, 5.4), 0)],
        [((3, 3), 10), ((15, 5), 10), ((27, 7), 10)],
        [((3, 3), 0), ((14, 12), 180), ((20, 3), 75)],
    ],
    ids=["side by side", "close", "in a ribbon", "turned"],
)
@pytest.mark.parametrize("breaks", [[], [(7, 7.5)]])
def test_serial_sections_are_one_core_and_are_measured_once(places, breaks):
    sections = [
        core(10 - 0.2 * n, at, angle, 30, [(2, 5 + 0.3 * n, 1)], breaks) for n, (at, angle) in enumerate(places)
    ]
    result, fullest = slide(heatmap(*sections)), slide(heatmap(sections[-1])).cores[0]
    assert layout(result) == [[1 + len(breaks)] * 3]
    assert result.cores[0].tumor_length_mm == pytest.approx(fullest.tumor_length_mm)
    assert result.cores[0].length_mm == pytest.approx(fullest.length_mm)


@pytest.mark.parametrize(
    "other",
    [
        {"length": 6},
        {"length": 8, "tumor": [(0, 3.2, 1)]},
        {"bend": 60},
        {"tumor": [(0, 4, 2)]},
        {"tumor": []},
        {"tumor": [(4, 8, 1)]},
        {"at": (12.5, 4.8), "length": 7},
        {"at": (13.8, 1), "angle": 90, "length": 7},
    ],
    ids=[
        "shorter",
        "a little shorter",
        "bent",
        "other pattern",
        "benign",
        "tumor elsewhere",
        "staggered",
        "across its end",
    ],
)
def test_cores_that_differ_are_apart(other):
    first = {"tumor": [(0, 4, 1)]}
    assert layout(slide(heatmap(core(**first), core(**first | {"at": (3, 5)} | other)))) == [[1], [1]]


def test_two_cores_in_two_sections_with_a_crumb():
    cores = [core(12, (3, y), tumor=[(1, 4, 2)]) for y in (3, 9)] + [core(7, (3, y)) for y in (5, 11)]
    result = slide(heatmap(*cores, core(0.4, (6, 12), width=0.4)))
    assert layout(result) == [[1, 1], [1, 2]]
    assert [one.grading.gleason_score for one in result.cores] == ["4+4", ""]


def test_the_stated_number_of_cores_overrules_the_shapes():
    alike, broken = heatmap(core(), core(at=(3, 6))), heatmap(core(20, breaks=[(3, 3.4), (12, 14)]))
    assert layout(slide(alike, 2)) == [[1], [1]] and layout(slide(broken, 2)) == [[2], [1]]
    assert layout(slide(heatmap(core(), core(9, (3, 6), bend=60)), 1)) == [[1, 1]], "sections of a like length"
    scattered = slide(heatmap(core(), core(4, (3, 6))), 1)
    assert layout(scattered) == [[2]] and scattered.cores[0].length_mm == pytest.approx(14, abs=0.4)
    (case,) = gather_cases([slide(heatmap(core(tumor=[(1, 3, 1)])), 2)])
    assert (case.grading.positive_cores, case.grading.cores) == (1, 2) and "more may be positive" in case.message


def test_a_slide_of_a_thousand_specks_has_few_cores():
    grid = np.full((120, 120), -1)
    grid[::4, ::4] = grid[::4, 1::4] = np.random.default_rng(0).integers(0, 3, (30, 30))
    result = slide(heatmap_of(grid))
    assert sum(len(one.pieces) for one in result.cores) == 900 and len(result.cores) <= 48


def tables(folder, results):
    write_tables(folder, results)
    texts = ((folder / f"{name}.csv").read_text("utf-8") for name in ("grades", "pieces", "cores", "cases"))
    return [list(csv.DictReader(text.splitlines())) for text in texts]


def test_a_case_reads_like_a_pathology_report(tmp_path):
    mixed = heatmap(core(tumor=[(0, 8, 1)]), core(6, (3, 6), tumor=[(0, 2, 2)]))
    results = [slide(mixed), slide(heatmap(core(5, tumor=[(0, 5, 1)]))), slide(heatmap(core()))]
    slides, _, cores, (case,) = tables(tmp_path, results)
    assert [row["gleason_score"] for row in slides] == ["3+4", "3+3", ""]
    assert [(row["gleason_score"], row["grade_group"]) for row in cores] == [
        ("3+3", "1"),
        ("4+4", "4"),
        ("3+3", "1"),
        ("", "0"),
    ]
    expected = {"grade": "GG4-5", "gleason_score": "4+4", "overall_gleason_score": "3+4", "overall_grade_group": "2"}
    assert case.items() >= (expected | {"positive_cores": "3", "cores": "4", "greatest_involved_pct": "100.0"}).items()
    assert float(case["greatest_tumor_length_mm"]) == pytest.approx(8, abs=0.3)


def test_levels_of_one_core_count_once_and_weigh_once(tmp_path):
    low, high = heatmap(core(tumor=[(0, 4, 1)])), heatmap(core(tumor=[(0, 6, 2)]))
    levels = [slide(low, Core="1", Side="left", level=level) for level in "123"]
    *_, (case,) = tables(tmp_path, [*levels, slide(high, Core="1", Side="right"), slide(heatmap(core()), Side="right")])
    assert (case["positive_cores"], case["cores"], case["overall_gleason_score"]) == ("2", "3", "4+3")
    *_, (case,) = tables(
        tmp_path, [slide(heatmap(*[core(at=(3, y), tumor=[(0, 4, 1)]) for y in (3, 6, 9)])), slide(high)]
    )
    assert (case["positive_cores"], case["cores"], case["overall_gleason_score"]) == ("2", "2", "4+3")


def test_a_non_tumor_case_says_where_its_suspicious_cells_are(tmp_path):
    grid = np.zeros((6, 60), int)
    clean = slide(heatmap_of(grid), name="in/clean.svs")
    grid[2, 30] = 2
    doubted = slide(heatmap_of(grid), name="in/doubted.svs")
    *_, (case,) = tables(tmp_path, [clean, doubted])
    assert (case["grade"], case["gleason_score"], case["flags"]) == ("non-tumor", "", "suspicious_cells")
    assert case["flag_reasons"] == f"doubted.svs: {doubted.flags['suspicious_cells']}" and "7808" in case[
        "flag_reasons"
    ].replace(",", "")


def test_a_case_says_what_its_figures_do_not_show(tmp_path):
    fragment = heatmap(core(12, tumor=[(0, 9, 1), (10.5, 12, 2)], breaks=[(10, 10.4)]))
    alike = heatmap(core(), core(at=(3, 6)))
    results = [
        slide(fragment, name="a"),
        slide(alike, name="b"),
        slide(alike, 1, name="stated"),
        SlideResult("c", "no_tissue", "", "", case="c", flags={"obscured_tissue": "Ink."}),
        SlideResult("d", "other_stain", "", "", case="c", mpp=(1, 1)),
        SlideResult("p63", "other_stain", "", "", case="c"),
    ]
    *_, (case,) = tables(tmp_path, results)
    assert (case["grade"], case["highest_piece_grade"], case["flag_reasons"]) == ("GG2", "GG4-5", "c: Ink.")
    for words in ("would be 4+4 alone", "b has 2 strands", "c is left out", "d is left out"):
        assert words in case["message"]
    assert "stated" not in case["message"] and "p63" not in case["message"]


def random_slide(chance, model):
    grid, mix = np.full((30, 50), -1), chance.dirichlet([1.5, 0.4, 0.3, 0.2])
    for _ in range(chance.integers(1, 6)):
        (top, left), (height, width) = chance.integers(0, (27, 40)), chance.integers(1, (6, 25))
        part = grid[top : top + height, left : left + width]
        part[:] = chance.choice(4, part.shape, p=chance.dirichlet(mix + 0.01)) * (
            chance.random(part.shape) < chance.random() ** 3
        )
    drawn = heatmap_of(grid) if chance.random() < 0.5 else random_heatmap(chance)
    return slide(drawn, chance.choice([None, None, 1, 2, 4]), model, core=str(chance.integers(3)))


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_slides_pieces_cores_and_cases_never_contradict_each_other(tmp_path_factory, seed):
    chance = np.random.default_rng(seed)
    model = replace(BY_RULE, svm=[None, STARTER.svm, random_svm(chance)][chance.integers(3)])
    results = [replace(random_slide(chance, model), slide=str(n)) for n in range(chance.integers(1, 4))]
    slides, pieces, cores, (case,) = tables(tmp_path_factory.getbasetemp() / "cores", results)

    def group(row, prefix=""):
        return int(row[f"{prefix}grade_group"])

    for row, prefix in (*((row, "") for row in (*slides, *pieces, *cores, case)), (case, "overall_")):
        score = row[f"{prefix}gleason_score"]
        assert group(row, prefix) == grade_group(tuple(map(int, score.split("+"))) if score else None)
        assert prefix or row["grade"] == GRADES[min(group(row), 4)]
        assert bool(score) == (float(row["tumor_pct"]) > 0)
    for row in (*pieces, *cores):
        assert (
            (0 < float(row["tumor_length_mm"]) <= float(row["length_mm"])) if group(row) else not row["tumor_length_mm"]
        )
    for row, result in zip(slides, results, strict=True):
        own = [one for one in cores if one["slide"] == row["slide"]]
        assert sorted(itertools.chain(*(one.pieces for one in result.cores))) == list(range(1, len(result.pieces) + 1))
        assert len(own) == min(result.stated_cores or len(own), len(result.pieces))
        assert int(row["positive_cores"]) == sum(group(one) > 0 for one in own)
        assert (group(row) > 0) == (int(row["positive_cores"]) > 0)
        assert len(own) > 1 or own[0]["gleason_score"] == row["gleason_score"]
        for one in own:
            parts = [part for part in pieces if all(part[name] == one[name] for name in ("slide", "core_on_slide"))]
            assert (group(one) > 0) == any(map(group, parts))
    assert group(case) == max(map(group, (*slides, *cores))) >= group(case, "overall_")
    assert GRADES.index(case["grade"]) >= max(GRADES.index(row["grade"]) for row in slides)
    assert int(case["cores"]) >= int(case["positive_cores"]) >= (group(case) > 0)
    findings = group(case, "overall_"), int(case["positive_cores"]), case["greatest_involved_pct"]
    assert {bool(finding) for finding in findings} == {group(case) > 0}


@pytest.mark.parametrize(("copies", "axis"), [(1, 0), (3, 0), (3, 1)])
def test_the_real_biopsy_is_one_core_however_often_it_is_repeated(biopsy, copies, axis):
    with open_slide(biopsy) as opened:
        share = find_tissue(opened).share
    repeated = np.concatenate([share] * copies, axis)
    result = slide(replace(heatmap_of(np.where(repeated > 0, 2, -1)), tissue_share=repeated))
    assert [len(one.sections) for one in result.cores] == [copies]
    assert result.cores[0].length_mm == pytest.approx(3.5, abs=0.3)

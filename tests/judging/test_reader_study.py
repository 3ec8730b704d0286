import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from tests.command import run

pytest.importorskip("gpboost")
HEADER = "reader,slide,assisted,truth,diagnosis"


def study(table, folder, *options):
    result = run("reader-study", table, "--json", folder / "s.json", *options)
    return json.loads((folder / "s.json").read_text()) if result.exit_code == 0 else result.output


def odds(fitted):
    return [ratio["value"] for effect in fitted["effects"].values() for ratio in effect["odds_ratios"].values()]


def test_the_liver_papers_four_tables(data, tmp_path):
    found = study(data / "tables" / "liver_reader_study.csv", tmp_path)
    figures = ("accuracy", "specificity", "sensitivity")
    ours = np.array(
        [
            [x for name in figures for arm in own[name].values() for x in arm.values()]
            for own in found["readers"].values()
        ]
    )
    # The readers are numbered differently here, so each published row is matched with its own one of ours.
    distances = np.abs(np.loadtxt(Path(__file__).with_name("liver_table_1.txt"))[:, None] - ours).max(-1)
    assert distances.min(1).max() <= 0.00501 and len(set(distances.argmin(1))) == 11
    p = {arm: [round(one["p"], 3) for one in predictors.values()] for arm, predictors in found["associations"].items()}
    assert p == {"assisted": [0.002, 0.002, 0, 0.010, 0], "unassisted": [0, 0.002, 0, 0.013, 0]}
    assert found["associations"]["assisted"]["model_error"]["levels"]["yes"] == {"correct": 79, "incorrect": 60}
    for name, published in (
        ("mixed_model", [1.281, 0.204, 0.949, 0.299, 0.783, 0.157]),
        ("mixed_model_subset", [1.499, 0.203, 0.298, 0.776, 0.159]),
    ):
        assert odds(found[name]) == pytest.approx(published, rel=0.1)
        assert odds(found[name])[0] == pytest.approx(published[0], rel=0.01)


def test_a_planted_effect_is_found_in_any_two_classes(tmp_path, page):
    generator, lines = np.random.default_rng(0), [HEADER.replace(",", ";").title() + ";model_p_tumor"]
    readers, slides = generator.normal(0, 0.5, 12), generator.normal(0, 1.5, 120)
    for reader, slide, assisted in np.ndindex(12, 120, 2):
        is_wrong = generator.random() > expit(readers[reader] + slides[slide] + np.log(3) * assisted)
        truth, said = (("benign", "Tumor")[slide % 2 ^ flip] for flip in (False, is_wrong))
        lines.append(f"<b>{reader};{slide};{('No', 'yes')[assisted]};{truth};{said.upper()};0,9")
    (tmp_path / "reads.csv").write_text("\n".join(lines))
    found = study(tmp_path / "reads.csv", tmp_path, "--report", tmp_path / "s.html")
    effect = found["mixed_model"]["effects"]["assisted"]
    assert effect["odds_ratios"]["yes"]["low"] < 3 < effect["odds_ratios"]["yes"]["high"] < 4.2 and effect["p"] < 1e-6
    assert [found["readers"]["<b>0"][name]["model"]["value"] for name in ("sensitivity", "specificity")] == [1, 0]
    page.goto((tmp_path / "s.html").as_uri())
    assert page.get_by_role("cell", name="<b>11", exact=True).count() == 3 and "yes against no" in page.inner_text(
        "body"
    )


def test_too_few_reads_give_the_simple_tables_and_say_why_not_the_others(tmp_path):
    (tmp_path / "reads.csv").write_text(f"{HEADER}\na,1,0,x,y\na,1,1,x,x\nb,2,0,y,y\nb,2,1,y,y")
    found = study(tmp_path / "reads.csv", tmp_path)
    assert (
        "all right or all wrong" in found["mixed_model"]["not_fitted"]
        and found["readers"]["a"]["accuracy"]["model"] is None
    )
    assert found["associations"]["unassisted"]["truth"]["test"] == "Fisher"


def test_a_readers_name_may_differ_in_case_spacing_and_unicode_form(tmp_path):
    reads = f"{HEADER}\nLabo Süd,1,0,x,y\nlabo\u00a0su\u0308d,1,1,x,x\nb,2,0,y,y\nb,2,1,y,y"
    (tmp_path / "reads.csv").write_text(reads, encoding="utf-8")
    assert set(study(tmp_path / "reads.csv", tmp_path)["readers"]) == {"Labo Süd", "b"}


def test_a_tumor_grade_is_one_level_however_the_number_is_written(tmp_path):
    lines = "a,1,0,x,y,2", "a,1,1,x,x,2.0", 'a,2,0,y,y,"2,00"', "a,3,0,y,y,20", "a,4,0,y,y,2.05"
    (tmp_path / "reads.csv").write_text("\n".join([f"{HEADER},tumor_grade", *lines]))
    levels = study(tmp_path / "reads.csv", tmp_path)["associations"]["unassisted"]["tumor_grade"]["levels"]
    assert set(levels) == {"2", "20", "2.05"} and levels["2"] == {"correct": 1, "incorrect": 1}


def test_the_positive_class_may_differ_in_spacing(tmp_path):
    (tmp_path / "reads.csv").write_text(f"{HEADER}\na,1,0,High\u00a0grade,low\na,2,0,low,low", encoding="utf-8")
    assert study(tmp_path / "reads.csv", tmp_path, "--positive", "high grade")["positive"].startswith("High")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,1,0,x,x", "read 1 without assistance before"),
        ("b,1,0,y,y", "truth of 1 differs"),
        ("b,2,2,x,x", "assisted is '2'"),
        ("b,2,0,x,z", "two classes"),
        ("b,2,0,x,", "diagnosis column is empty"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, line, cause):
    (tmp_path / "reads.csv").write_text(f"{HEADER}\na,1,0,x,y\n{line}")
    assert cause in study(tmp_path / "reads.csv", tmp_path)

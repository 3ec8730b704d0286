"""A results folder that release 0.2.0 and its starter made of drawn slides, with its report.

The names of its working folder and host were changed, and the report was cut to two pages and an empty script.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.command import rows, run
from tests.pipeline.test_changing_folders import draw, listing

RELEASED = Path(__file__).parents[1] / "released" / "results"


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(RELEASED, tmp_path / "results")


def stored_files(folder):
    kinds = "heatmaps", "overlays", "tissue", "qupath"
    return {path.relative_to(folder): path.read_bytes() for kind in kinds for path in (folder / kind).iterdir()}


def assert_nothing_is_lost(out):
    assert stored_files(RELEASED).items() <= stored_files(out).items()
    for table in ("grades", "pieces", "cases"):
        for old, new in zip(rows(RELEASED, table), rows(out, table), strict=False):
            assert list(new)[: len(old)] == list(old)
            if old["grade"] == "non-tumor" and table == "pieces":
                old["tumor_length_mm"] = ""
            if old.get("status") == "incomplete":
                old["flags"] = new["flags"]
            assert old.items() <= new.items()
        assert len(rows(out, table)) >= len(rows(RELEASED, table))


def test_merge_keeps_every_field_and_adds_the_scores(out):
    assert "5 slides: 1 non-tumor, 1 GG1, 1 GG4-5, 1 other_stain, 1 failed" in run("merge", out).output
    assert_nothing_is_lost(out)
    scores = [(row["gleason_score"], row["grade_group"]) for row in rows(out)]
    assert scores == [("4+4", "4"), ("3+3", "1"), ("", ""), ("", "0"), ("", "")]
    case = rows(out, "cases")[0]
    assert (case["gleason_score"], case["overall_gleason_score"], case["cores"]) == ("4+4", "4+3", "")


def test_report_has_a_page_for_each_slide_and_case(out, page):
    assert run("report", out).exit_code == 0 and stored_files(out) == stored_files(RELEASED)
    page.goto((out / "report" / "index.html").as_uri())
    page.get_by_role("link", name="a.tif").click()
    assert page.inner_text(".headline") == "GG4-5" and "networks disagree" in page.inner_text("#flags")
    page.get_by_role("link", name="P1").click()
    assert "4+4, Grade Group 4" in page.inner_text("#summary") and page.locator(".maps svg").count() == 2


def test_evaluate_scores_the_stored_grades(out):
    reference = listing("a.tif,4+4", "b.tif,3+4", "c.tif,benign", header="slide,grade")
    for _ in range(2):
        assert run("evaluate", out, "--reference", reference, "--json", "e.json").exit_code == 0
        assert json.loads(Path("e.json").read_text())["agreement"]["value"] == pytest.approx(2 / 3)
        run("merge", out)


def test_grading_another_slide_into_it_loses_nothing(grader, out):
    grader.grade(draw("slides/d.tif", 0), out)
    assert_nothing_is_lost(out)
    assert [row["slide"] for row in rows(out)[5:]] == ["slides/d.tif"]
    assert "out of date" in (out / "report" / "index.html").read_text()
    for old in (RELEASED / "report" / "slides").iterdir():
        assert (out / "report" / "slides" / old.name).read_bytes() == old.read_bytes()


def test_its_mended_manifest_doubles_no_row_in_the_new_place(grader, out):
    lines = [
        f"{draw(f'slides/{name}.tif', n)},{case}"
        for n, (name, case) in enumerate(zip("abcd", ("P1", "P1", "P2", "P2"), strict=True))
    ]
    grader.grade(listing(*lines, name="manifest.csv"), out)
    assert [Path(row["slide"]).stem for row in rows(out)] == ["a", "b", "pin4", "c", "d"]
    assert [(row["status"], row["cores"]) for row in rows(out, "cases")] == [("graded", "2")] * 2


def test_a_table_of_the_users_own_is_not_overwritten(out):
    (out / "cores.csv").write_text("mine")
    assert "would be lost" in run("merge", out).output and (out / "cores.csv").read_text() == "mine"

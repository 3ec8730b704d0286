"""`evaluate A B`."""

import json
import subprocess
import sys

import pytest

from gleason_jax.common.files import fingerprint
from gleason_jax.models.folder import load_model, save_model
from tests.command import run


@pytest.fixture
def evaluate(tmp_path):
    """Takes tables as lists of lines. Gives the output, and the JSON unless the command was refused."""

    def call(first, second, reference, *options):
        for name, lines in {"a": first, "b": second, "truth": reference}.items():
            (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        tables = tmp_path / "a.csv", tmp_path / "b.csv", "--reference", tmp_path / "truth.csv"
        result = run("evaluate", *tables, "--json", tmp_path / "e.json", *options)
        assert result.exit_code in (0, 2)
        text = "null" if result.exit_code else (tmp_path / "e.json").read_text()
        return result.output, json.loads(text, parse_constant=pytest.fail)

    return call


def table(grades, name="{}"):
    return ["slide,grade", *(f"{name.format(number)},{grade}" for number, grade in enumerate(grades))]


def test_slides_are_paired_whatever_their_order_and_folders(evaluate):
    truth, first = [0] * 30 + [2] * 30, [0] * 38 + [2] * 22
    header, *second = table([1, *truth[1:]], "rescans/{}.tif")
    output, found = evaluate(table(first, "old/{}.svs"), [header, *reversed(second)], table(truth))
    assert found["measures"]["missed_cancers"]["counts"] == [8, 0] and found["verdict"] == "better"
    assert found["measures"]["agreement"]["difference"]["value"] == pytest.approx(7 / 60)
    assert [one["slide"] for one in found["disagreements"]] == [f"old/{n}.svs" for n in (*range(30, 38), 0)]
    assert found["disagreements"][0] == {
        **{"slide": "old/30.svs", "case": None, "reference": "GG2"},
        **{"grades": ["non-tumor", "GG2"], "missed_by": ["A"]},
    }
    assert "Missed cancers 8 of 30 (26.7%) 0 of 30 (0.0%) -26.7 points" in " ".join(output.split())
    assert "B is better than A" in output and "old/37.svs" in output


def test_a_slide_that_one_run_could_not_grade_counts_for_neither_and_is_listed(evaluate):
    second = ["slide,grade,status", "0,0,graded", "1,,failed", "2,1,graded"]
    output, found = evaluate(table([0, 4, 1, 1]), second, table([0, 4, 1, 1]))
    assert found["count"] == 2 and [one["grades"] for one in found["disagreements"]] == [["GG4-5", None]]
    assert found["left_out"] == {"not graded (failed) in B": ["1"], "in truth.csv but not among the grades in B": ["3"]}
    assert "not graded" in output


def test_a_case_that_either_model_has_seen_is_left_out_though_only_the_other_run_names_it(evaluate):
    first = ["slide,grade,seen_in_training", "0,1,yes", "1,1,no", "2,1,no", "3,1,no"]
    second = ["slide,grade,seen_in_training,case", "0,1,no,X", "1,1,no,X", "2,1,yes,Y", "3,0,no,Z"]
    _, found = evaluate(first, second, table([1] * 4))
    assert (found["count"], found["seen_in_training"], found["unchecked"]) == (1, ["0", "2"], [])
    output, found = evaluate(first, second, table([1] * 4), "--include-seen")
    assert (found["count"], found["cases"]) == (4, 3) and "Optimistic" in output
    assert "--include-seen" in evaluate(first[:3], second, table([1] * 4))[0]


def test_each_run_is_checked_against_its_own_model(evaluate, tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.svs").write_text(str(number))
    save_model(load_model().with_settings(calibrated_on=(fingerprint(tmp_path / "1.svs"),)), tmp_path / "model")
    tables = [table([1] * 3, "{}.svs")] * 3
    _, found = evaluate(*tables, "--model", "starter", "--model", tmp_path / "model")
    assert (found["seen_in_training"], found["unchecked"]) == (["1.svs"], [])
    assert "once for each run" in evaluate(*tables, "--model", "starter")[0]
    assert "for one run" in evaluate(*tables, "--readers", tmp_path / "a.csv")[0]


def test_two_columns_of_one_table(evaluate):
    both = ["slide,old,new", "0,0,1", "1,1,1"]
    _, found = evaluate(both, both, table([1, 1]), "--grade-column", "old", "--grade-column", "new")
    assert found["measures"]["agreement"]["counts"] == [1, 2]


def test_the_page_shows_the_verdict_the_sites_and_names_as_text(evaluate, tmp_path, page):
    name = "<img src=x onerror=alert({})>"
    header, *lines = table([1, 0, 2], name)
    reference = [f"{header},site", *(f"{line},<b>north" for line in lines)]
    evaluate(table([1, 0, 1], name), table([0, 0, 2], name), reference, "--report", tmp_path / "e.html")
    page.goto((tmp_path / "e.html").as_uri())
    assert "too few cases to tell" in page.inner_text("#comparison h2") and "Site: <b>north" in page.inner_text("body")
    rows = page.locator("#disagreements tr").all_inner_texts()[1:]
    assert len(rows) == 2 and name.format(0) in rows[0] and "cancer missed by B" in rows[0]


def test_warnings_are_plain_and_said_once_though_a_library_sets_up_logging():
    script = """
import logging
from gleason_jax.cli import console
logging.basicConfig()
with console.reporting_errors():
    logging.getLogger("gleason_jax.training").warning("Mind this.")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "Mind this.\n"


def test_an_error_of_several_lines_keeps_them(evaluate):
    output, _ = evaluate(table([1, 1]), table([1, 1]), table(["seven", "nine"]))
    assert len(output.splitlines()) == 2 and "\\n" not in output

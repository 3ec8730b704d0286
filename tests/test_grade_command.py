import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gleason_jax
from gleason_jax.common.threads import map_ahead
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.plan import plan_chunks
from tests import drawing
from tests.command import rows, run


def heatmap(folder, row):
    with np.load(folder / row["heatmap"]) as stored:
        return dict(stored)


def test_a_slide_gets_a_row_a_heatmap_and_an_overlay(tmp_path):
    slide = drawing.write_slide(tmp_path / "s.tif", drawing.biopsy().repeat(2, 1), (0.5, 1))
    result = run("grade", slide, "--out", tmp_path / "out")
    assert result.exit_code == 0
    assert "starter model" in result.output and "not a medical device" in result.output
    (row,) = rows(tmp_path / "out")
    probabilities = [float(row[f"p_{grade}"]) for grade in GRADES]
    assert (row["slide"], row["status"], row["grade"]) == (str(slide), "graded", GRADES[np.argmax(probabilities)])
    assert sum(probabilities) == pytest.approx(1, abs=1e-4)
    assert float(row["tissue_mm2"]) == pytest.approx(0.246, abs=0.01)
    stored = heatmap(tmp_path / "out", row)
    assert (stored["pitch_px"].tolist(), stored["origin_px"].tolist()) == ([256, 128], [0, 0])
    expected = np.pad(np.ones((3, 5)), ((1, 2), (2, 2)), constant_values=np.nan)
    np.testing.assert_allclose(stored["probabilities"].sum(-1), expected, atol=1e-5)
    with Image.open(tmp_path / "out" / row["overlay"]) as overlay:
        assert len(overlay.getcolors(10**6)) > 100


def test_bad_slides_get_their_status_and_the_others_finish(tmp_path):
    folder = tmp_path / "in"
    drawing.write_slide(folder / "a good.tif", drawing.biopsy())
    drawing.write_slide(folder / "b no size.tif", drawing.biopsy(), None)
    drawing.write_slide(folder / "c blank.tif", drawing.blank(700, 900))
    drawing.overwrite_tile(drawing.write_slide(folder / "d garbage.tif", drawing.biopsy()), 12, 0, b"?" * 99)
    (folder / "e empty.svs").touch()
    drawing.write_slide(folder / "f coarse.tif", drawing.biopsy(), 8)
    drawing.write_slide(folder / "g brown.tif", drawing.biopsy(light=(200, 205, 225), dark=(130, 85, 50)))
    (folder / "h.isyntax").touch()
    shutil.copy(folder / "a good.tif", folder / "i good.tif")
    result = run("grade", folder, "--out", tmp_path / "out")
    expected = [
        ("graded", ""),
        ("failed", "--mpp"),
        ("no_tissue", "No H&E"),
        ("failed", "damaged"),
        ("failed", "damaged"),
        ("failed", "has 8 µm/px and the model needs 2"),
        ("other_stain", "H&E"),
        ("failed", "unsupported"),
        ("graded", ""),
    ]
    table = rows(tmp_path / "out")
    assert result.exit_code == 1
    for row, (status, cause) in zip(table, expected, strict=True):
        assert (row["status"], bool(row["grade"]), bool(row["heatmap"])) == (status, *[status == "graded"] * 2)
        assert cause in row["message"] and row["message"] in result.output
    first, last = (heatmap(tmp_path / "out", row)["probabilities"] for row in (table[0], table[-1]))
    np.testing.assert_allclose(first, last, atol=1e-5)


def test_a_manifest_overrules_pixel_size_and_stain(slide, tmp_path):
    shutil.copy(slide, tmp_path / "ihc.tif")
    (tmp_path / "m.csv").write_text("slide,mpp,stain\nslide.tiff,2,H & E\nihc.tif,,PIN4\nlost.tif,,\n")
    run("grade", tmp_path / "m.csv", slide, "--out", tmp_path / "out", "--mpp", 0.5)
    table = rows(tmp_path / "out")
    assert [row["status"] for row in table] == ["graded", "other_stain", "failed"]
    assert float(table[0]["tissue_mm2"]) == pytest.approx(4 * 0.246, rel=0.03)


def test_awkward_names_each_get_their_own_result(slide, tmp_path, monkeypatch):
    names = ["a.1.svs", "a.2.svs", "s.svs", "sub/s.svs", "=1+1.tif", "é [red]<b>.tif", "x" * 240 + ".tif"]
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()
    for name in names:
        shutil.copy(slide, name)
    assert "[red]" in run("grade", *names, "--out", "out").output
    table = rows(Path("out"))
    assert [Path(row["slide"]) for row in table] == list(map(Path, names))
    assert not any(value.startswith("=") for row in table for value in row.values())
    assert len(list(Path("out/heatmaps").iterdir())) == len(names)


def test_a_second_run_loses_nothing_even_after_a_kill(slide, tmp_path):
    other = drawing.write_slide(tmp_path / "other.tif", drawing.biopsy(1), None)
    run("grade", slide, other, "--out", tmp_path / "out")
    with (tmp_path / "out" / "results.jsonl").open("a") as journal:
        journal.write('{"format_version": 1, "ke')
    assert run("grade", other, "--out", tmp_path / "out", "--mpp", 1).exit_code == 0
    assert [(row["slide"], row["status"]) for row in rows(tmp_path / "out")] == [
        (str(slide), "graded"),
        (str(other), "graded"),
    ]


def test_usage_errors_exit_with_two_and_touch_nothing(slide, tmp_path):
    (tmp_path / "grades.csv").write_text("mine")
    out = ("--out", tmp_path / "out")
    for arguments, cause in (
        ((tmp_path / "missing.svs", *out), "does not exist"),
        ((slide, *out, "--mpp", "nan"), "--mpp is nan"),
        ((slide, *out, "--model", tmp_path), "not a model folder"),
        ((slide, *out, "--context", "wide"), "wide"),
        ((slide, "--out", tmp_path), "would be lost"),
        ((slide, "--out", slide), "cannot be written"),
    ):
        result = run("grade", *arguments)
        assert result.exit_code == 2 and cause in result.output
    assert (tmp_path / "grades.csv").read_text() == "mine" and not (tmp_path / "out").exists()


def test_the_api_gives_the_same_result_in_chunks_and_reports_progress(slide, tmp_path, monkeypatch):
    whole = gleason_jax.grade(str(slide), tmp_path / "whole", precision="float32")
    monkeypatch.setattr(Engine, "plan", lambda self, mask: plan_chunks(mask, 9, 1))
    progress = []
    chunked = gleason_jax.grade(
        [slide], tmp_path / "chunked", precision="float32", on_progress=lambda *a: progress.append(a)
    )
    assert len(progress) == 16 and progress[-1] == pytest.approx((1, 1))
    one, other = (np.load(r.table.parent / r.slides[0].heatmap)["probabilities"] for r in (whole, chunked))
    np.testing.assert_allclose(one, other, atol=1e-4)


def test_the_demo_says_that_its_slide_is_synthetic(tmp_path):
    result = run("demo", "--out", tmp_path)
    (row,) = rows(tmp_path)
    assert result.exit_code == 0 and "is synthetic" in result.output
    assert "synthetic" in row["slide"] and float(row["tissue_mm2"]) == pytest.approx(12, rel=0.05)


def test_help_imports_no_jax():
    listing = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gleason_jax", "--help"], capture_output=True, text=True, check=True
    )
    assert "grade" in listing.stdout and "jaxlib" not in listing.stderr


def test_work_runs_ahead_of_the_consumer_but_only_so_far():
    started, third_started = [], threading.Event()

    def work(item):
        started.append(item)
        if item == 2:
            third_started.set()
        assert third_started.wait(10)
        return 10 // (5 - item)

    results = map_ahead(work, range(1000), 3)
    assert next(results) == 2 and len(started) <= 4
    with pytest.raises(ZeroDivisionError):
        list(results)

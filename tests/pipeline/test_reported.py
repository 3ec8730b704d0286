"""Pieces, cases, flags, regrading, and the commands that look at a slide or a machine."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

import gleason_jax
from gleason_jax.grading.grade import grade_cells
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import grade_pieces
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import Thresholds
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.results.tables import write_tables
from tests import drawing
from tests.command import assert_same_tables, rows, run

# By class; -1 is glass.
CELLS = np.vstack([np.eye(4), np.full(4, np.nan)]).astype(np.float32)


def pieces_of(classes):
    heatmap = Heatmap(CELLS[classes], (256, 128))
    return grade_pieces(heatmap, heatmap.cell_probabilities.argmax(1), Thresholds(), None)


def test_a_high_grade_core_is_not_diluted_by_its_neighbor():
    classes = np.full((14, 110), -1)
    classes[1:7, 5:105], classes[9:13, 10:60], classes[9:13, 20:30] = 1, 0, 2
    low, high = pieces_of(classes)
    assert (low.grading.grade, high.grading.grade, high.box_px) == ("GG1", "GG4-5", (2560, 1152, 12800, 512))
    assert (high.length_mm, high.tumor_length_mm) == pytest.approx((6.4, 1.28), abs=0.2)
    assert high.tissue_mm2 == pytest.approx(200 * 0.128**2)


def test_a_curved_core_is_measured_along_its_curve():
    rows, columns = np.indices((60, 110))
    (piece,) = pieces_of(np.where((abs(np.hypot(rows - 55, columns - 55) - 45) < 2) & (rows < 55), 0, -1))
    assert piece.length_mm == pytest.approx(np.pi * 45 * 0.128, rel=0.05)


@given(st.integers(0, 10**6))
def test_pieces_share_out_the_tissue(seed):
    classes = np.random.default_rng(seed).choice([-1, -1, -1, -1, -1, 0, 1, 2], (9, 12))
    classes[0, 0] = 0
    pieces = pieces_of(classes)
    assert sum(piece.tissue_mm2 for piece in pieces) == pytest.approx((classes >= 0).sum() * 0.128**2)
    assert all(0 <= piece.tumor_length_mm <= piece.length_mm + 1e-9 and piece.length_mm > 0.127 for piece in pieces)


def test_serial_sections_change_neither_the_grade_nor_a_length(grader, tmp_path):
    section = np.pad(drawing.biopsy()[:640], ((0, 1280), (0, 0), (0, 0)), "edge")
    paths = [drawing.write_slide(tmp_path / f"{n}.tif", np.vstack([section] * n)) for n in (1, 3)]
    one, three = grader.grade(paths, tmp_path / "out").slides
    assert three.grading.probabilities == pytest.approx(one.grading.probabilities, abs=1e-3)
    assert [row["length_mm"] for row in rows(tmp_path / "out", "pieces")] == ["0.7"] * 4


def test_a_case_has_its_highest_grade_and_shares_by_area(tmp_path):
    def graded(case, area, *counts):
        grading = grade_cells(np.eye(4).repeat(10 * np.array(counts), 0), Thresholds(), None)
        return SlideResult("s.svs", "graded", "m", "tissue", grading=grading, tissue_mm2=area, case=case)

    def ungraded(case, status):
        return SlideResult("in/bad.svs", status, "m", "tissue", case=case)

    slides = [
        graded("007", 10, 1, 1, 0, 0),
        graded("007", 4, 3, 0, 1, 0),
        graded("007", 6, 1, 0, 0, 0),
        ungraded("007", "other_stain"),
    ]
    slides += [
        graded("=B", 5, 0, 1, 0, 0),
        ungraded("=b", "failed"),
        ungraded("c", "no_tissue"),
        graded("", 1, 1, 0, 0, 0),
    ]
    write_tables(tmp_path, slides)
    whole, incomplete, empty = rows(tmp_path, "cases")
    shown = [whole[name] for name in ("case", "grade", "graded_slides", "tumor_pct", "gp3_pct", "gp4_pct")]
    assert shown == ["007", "GG4-5", "3", "30.0", "83.33", "16.67"]
    assert (incomplete["case"], incomplete["status"], incomplete["grade"]) == ("'=B", "incomplete", "")
    assert incomplete["message"] == "Not graded: bad.svs. The others reach GG1." and empty["status"] == "no_tissue"


def test_cases_follow_the_last_manifest_without_grading_again(grader, archive, tmp_path, networked):
    def cases(*names):
        lines = [f"{archive / f'0{number}.tif'};{name}" for number, name in enumerate(names)]
        (tmp_path / "m.csv").write_text("\n".join(["Slide;Case", *lines]))
        grader.grade(tmp_path / "m.csv", tmp_path / "out")
        return [(row["case"], row["slides"]) for row in rows(tmp_path / "out", "cases")]

    assert cases("a", "a", "b") == [("a", "2"), ("b", "1")]
    assert grader.grade(archive / "00.tif", tmp_path / "out").slides[0].case == "a"
    assert cases("a", "", "a") == [("a", "2")] and len(networked) == 3


def test_blur_is_measured_on_the_slide(grader, tmp_path):
    sharp = Image.fromarray(drawing.biopsy(grain=3))
    pictures = sharp, sharp.filter(ImageFilter.GaussianBlur(4))
    paths = [drawing.write_slide(tmp_path / f"{n}.tif", np.asarray(picture)) for n, picture in enumerate(pictures)]
    grader.grade(paths, tmp_path / "out")
    assert ["blur" in row["flags"] for row in rows(tmp_path / "out")] == [False, True]


def test_regrading_needs_no_slides_and_equals_grading(archive, tmp_path, networked):
    save_model(replace(load_model().with_settings(thresholds=Thresholds(0.9, 0.3)), svm=None), tmp_path / "stage")
    slides = shutil.copytree(archive, tmp_path / "slides", ignore=shutil.ignore_patterns("[1-9]*"))
    gleason_jax.grade(slides, tmp_path / "old")
    gleason_jax.grade(slides, tmp_path / "expected", model=tmp_path / "stage")
    before, calls = rows(tmp_path / "old"), len(networked)
    shutil.rmtree(slides)
    assert run("regrade", tmp_path / "old", "--model", tmp_path / "stage", "--out", tmp_path / "new").exit_code == 1
    assert rows(tmp_path / "old") == before != rows(tmp_path / "new")
    run("regrade", tmp_path / "old", "--model", tmp_path / "stage")
    for folder in (tmp_path / "new", tmp_path / "old"):
        assert_same_tables(folder, tmp_path / "expected")
        assert len(list(folder.glob("heatmaps/*"))) == len(list(folder.glob("overlays/*"))) == 9
    assert len(networked) == calls
    save_model(replace(load_model(), members=load_model().members * 2), tmp_path / "other")
    assert "whose networks are not" in run("regrade", tmp_path / "old", "--model", tmp_path / "other").output


def test_inspect_shows_levels_and_tissue_and_why_a_slide_would_fail(slide, tmp_path):
    result = run("inspect", slide, "--picture", tmp_path / "p.png")
    assert result.exit_code == 0 and "Level 1: 275 × 175 px" in result.output and "in 15 cells" in result.output
    with Image.open(tmp_path / "p.png") as picture:
        assert picture.size == (7 * 16, 5 * 16)
    assert run("inspect", slide, "--picture", slide).exit_code == 2
    result = run("inspect", drawing.write_slide(tmp_path / "unsized.tif", drawing.biopsy(), None))
    assert result.exit_code == 1 and "Level 0" in result.output and "--mpp" in result.output


def test_doctor_runs_the_network_and_names_what_is_broken(monkeypatch):
    pytest.importorskip("wsidicom")
    result = run("doctor")
    assert result.exit_code == 0 and "the starter runs in" in result.output
    monkeypatch.setitem(sys.modules, "wsidicom", None)
    result = run("doctor")
    assert result.exit_code == 1 and "DICOM: FAILED" in result.output

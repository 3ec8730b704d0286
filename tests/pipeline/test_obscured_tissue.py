"""Ink over tissue reaches the user as a flag, whatever becomes of the slide."""

import csv

import gleason_jax
from tests import drawing


def test_the_flag_names_the_place_and_survives_regrading(grader, tmp_path):
    partly, wholly = drawing.biopsy(), drawing.biopsy()
    partly[100:540, 640:930] = wholly[100:540, 220:930] = (30, 30, 35)
    for name, pixels in (("partly", partly), ("wholly", wholly)):
        drawing.write_slide(tmp_path / f"{name}.tif", pixels)
    (tmp_path / "m.csv").write_text("slide,case\npartly.tif,A\nwholly.tif,A\n")
    run = grader.grade(tmp_path / "m.csv", tmp_path / "out")
    assert [slide.status for slide in run.slides] == ["graded", "no_tissue"]
    assert "0.10 mm²" in (reason := run.slides[0].flags["obscured_tissue"]) and "x 704, y 320" in reason
    assert gleason_jax.regrade(tmp_path / "out").slides[0].flags["obscured_tissue"] == reason
    (case,) = csv.DictReader((tmp_path / "out/cases.csv").read_text("utf-8").splitlines())
    assert "partly.tif: In" in case["flag_reasons"] and "wholly.tif: In" in case["flag_reasons"]

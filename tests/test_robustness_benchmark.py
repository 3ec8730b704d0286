"""That the robustness benchmark's copies are what their names say, and that it notices a broken limit."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from typer.testing import CliRunner

from benchmarks import robustness
from benchmarks.slide_copies import Change, standard_changes, write_copy
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.tissue import find_tissue
from tests import drawing


@pytest.fixture
def slide(tmp_path):
    return drawing.write_slide(tmp_path / "slide.tiff", drawing.biopsy()[::2, ::2], mpp=2)


@pytest.fixture
def copy_of(slide, tmp_path):
    def copy(**change):
        with open_slide(slide) as source:
            write_copy(path := tmp_path / "copy.tiff", source, find_tissue(source), Change("", **change))
        with open_slide(path) as opened:
            return tifffile.imread(path).astype(int), find_tissue(opened), len(opened.levels)

    return copy


def test_there_are_30_different_copies():
    changes = standard_changes(0.5)
    assert len({change.name for change in changes}) == len({replace(change, name="") for change in changes}) == 30


def test_copies_change_what_they_name(copy_of):
    plain, tissue, levels = copy_of()
    body = plain[384:576, 384:704]
    assert np.abs(body - drawing.biopsy()[128:512:2, 256:896:2]).mean() < 5
    assert (levels, copy_of(has_pyramid=False)[2]) == (3, 1)
    assert np.abs(copy_of(degrees=90)[0][384:704, 384:576] - np.rot90(body)).mean() < 2
    assert np.abs(copy_of(is_mirrored=True)[0][384:576, 384:704] - body[:, ::-1]).mean() < 2
    assert np.abs(copy_of(shift_um=(64, 32))[0][400:592, 416:736] - body).mean() < 2
    for change in ({"degrees": 30}, {"mpp": 1}):
        assert copy_of(**change)[1].area_mm2 == pytest.approx(tissue.area_mm2, rel=0.05)
    soft, sharp = (np.diff(copy_of(**{name: 2})[0], axis=0).std() for name in ("blur_um", "sharpening_um"))
    assert soft < np.diff(plain, axis=0).std() < sharp
    assert copy_of(stain=0.7)[1].stain_density[1] == pytest.approx(0.7 * tissue.stain_density[1], rel=0.05)
    inked, *_ = copy_of(ink=(40, 80, 190))
    assert inked[480, 180:260, 0].max() < 170 and np.abs(inked[384:576, 384:704] - body).max() == 0
    pink, *_ = copy_of(light=(222, 200, 212), has_unscanned_white=True)
    assert pink[480, 320, 1] < 200 and pink[480, 100].min() == 255


def test_each_limit_is_checked():
    original = robustness.Outcome("original", "GG2", 10, 50, 30)
    assert replace(original, tissue_mm2=9.51, gp4_pct=45).broken_limits(original) == []
    broken = replace(original, grade="GG3", tissue_mm2=9.4, gp4_pct=14)
    assert broken.broken_limits(original) == ["grade", "area", "GP4"]


def test_the_command_names_the_copies_that_broke(slide, tmp_path, monkeypatch):
    changes = [Change("same"), Change("bleached", stain=0)]
    monkeypatch.setattr(robustness, "standard_changes", lambda _: changes)
    result = CliRunner().invoke(robustness.app, [str(slide), "--json", str(tmp_path / "r.json")])
    assert result.exit_code == 1
    assert "1 of 2 copies" in result.output and "Broke them: bleached (grade, area" in result.output
    assert list(json.loads((tmp_path / "r.json").read_text())["broken"]) == ["bleached"]


def test_a_slide_without_tissue_is_a_usage_error(tmp_path):
    blank = drawing.write_slide(tmp_path / "blank.tiff", drawing.blank(256, 256))
    result = CliRunner().invoke(robustness.app, [str(blank)])
    assert result.exit_code == 2 and "No H&E-stained tissue" in result.output

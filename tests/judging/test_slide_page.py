"""What a slide's page is made of: tiles, close-ups and figures."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gleason_jax.common.figures import format_area, format_percent, format_probability
from gleason_jax.grading.flags import obscured_flags
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.reports.cell_reasons import likeliest_classes, reason_for
from gleason_jax.reports.close_ups import choose_cells
from gleason_jax.reports.flag_places import with_flagged_cells
from gleason_jax.reports.html import render
from gleason_jax.reports.listing import listed_slide
from gleason_jax.reports.tiles import TileGrid, cut_tile
from gleason_jax.reports.viewer_data import viewer_data
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.readers import Readers
from gleason_jax.slides.requests import SlideRequest
from tests import drawing
from tests.command import run
from tests.heatmaps import GLASS, SURE, core, heatmap_of, random_heatmap
from tests.judging.crashing import crash
from tests.judging.drawn import NO_TISSUE, stored
from tests.test_cores import STARTER, slide

# Tissue lies in the last of three tiles of 1,024 µm, and nowhere near the others.
CLASSES = np.full((6, 24), GLASS)
CLASSES[1:4, 18:23] = [0, 1, 1, 2, 2]
PIXELS = drawing.blank(768, 3072)
PIXELS[128:512, 2304:2944] = drawing.texture(384, 640, grain=24)


def graded(folder, mpp=(1.0, 1.0), **options):
    pixels = np.asarray(Image.fromarray(PIXELS).resize(np.divide((3072, 768), mpp).round().astype(int).tolist()))
    path = drawing.write_slide(folder / "s.tif", pixels, mpp, **{"compression": "jpeg"} | options)
    heatmap = replace(heatmap_of(CLASSES), pitch_px=(128 / mpp[0], 128 / mpp[1]))
    return stored(folder / "out", [(SlideRequest(path, case="P1"), heatmap)])


def page_of(out):
    (path,) = out.glob("report/slides/*.html")
    text = path.read_text()
    return text, json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])


def tile(out, name):
    (path,) = out.glob(f"report/tiles/*/{name}.jpg")
    return simplejpeg.decode_jpeg(path.read_bytes()).astype(float)


@pytest.mark.parametrize("mpp", [(1.0, 1.0), (0.64, 1.0)])
def test_tiles_show_the_tissue_in_its_place_at_2_um_and_leave_out_the_glass(tmp_path, mpp):
    run("report", out := graded(tmp_path, mpp), "--close-ups", 0)
    tiles = page_of(out)[1]["tiles"]
    assert np.multiply(tiles["steps"][0], mpp) == pytest.approx(2) and tiles["names"] == ["0-2-0", "1-1-0", "2-0-0"]
    for name, shrunk, left in (("0-2-0", 2, 128), ("1-1-0", 4, 64), ("2-0-0", 8, 288)):
        expected = np.asarray(Image.fromarray(PIXELS[128:512, 2304:2944]).reduce(shrunk))
        assert np.abs(tile(out, name)[128 // shrunk :, left:][: 384 // shrunk, : 640 // shrunk] - expected).mean() < 5


def test_tiles_also_show_a_place_where_ink_may_hide_tissue():
    heatmap = heatmap_of(CLASSES)
    result = replace(slide(heatmap), flags=obscured_flags(np.array([(4, 2)]), (0.5, 0.5)))
    assert np.argwhere(with_flagged_cells(result, heatmap) != heatmap.mask).tolist() == [[4, 2]]


def test_a_served_tile_of_level_0_has_the_slides_own_pixels(tmp_path):
    with open_slide(drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(), 0.5)) as opened:
        grid = TileGrid.down_to_level_0(opened.size_px)
        found = simplejpeg.decode_jpeg(cut_tile(opened, grid.steps[0], 1, 0)).astype(float)
    assert np.abs(found - drawing.biopsy()[:512, 512:1024]).mean() < 3 and len(grid.steps) == 3
    assert [grid.has(*place) for place in ((0, 2, 1), (0, 3, 1), (2, 0, 0), (3, 0, 0), (-1, 0, 0))] == [1, 0, 1, 0, 0]


def test_pictures_are_made_once_and_outlive_the_slide(tmp_path, monkeypatch):
    run("report", out := graded(tmp_path))
    first = page_of(out)
    with monkeypatch.context() as patch:
        patch.setattr(Readers, "call", lambda *_: pytest.fail("The slide was read again."))
        assert run("report", out).exit_code == 0
    next(out.glob("report/tiles/*/0-*.jpg")).unlink()
    run("report", out)
    (tmp_path / "s.tif").unlink()
    assert "not shown" not in run("report", out).output and page_of(out)[1] == first[1] and tile(out, "0-2-0").any()
    assert "Delete" in run("report", out, "--small").output and page_of(out)[1]["tiles"] is None
    assert "no longer at" in run("report", out, "--detail", 1).output and "no longer at" in page_of(out)[1]["message"]
    run("report", out)
    assert page_of(out)[1] == first[1]


def test_small_pages_have_no_tiles_and_no_pictures_stay_that_nothing_shows(tmp_path):
    run("report", out := graded(tmp_path), "--small")
    assert not (out / "report" / "tiles").exists() and len(list(out.glob("report/slides/*.jpg"))) == 2
    for detail in (4, 1):
        run("report", out, "--detail", detail)
        assert page_of(out)[1]["tiles"]["steps"][0] == [detail] * 2 and len(list(out.glob("report/tiles/*"))) == 1
    (mine := out / "report" / "slides" / "mine-1-2.jpg").touch()
    assert run("drop", out, tmp_path / "s.tif").exit_code == run("report", out).exit_code == 0
    assert list(out.glob("report/*/**/*.jpg")) == [mine]


def test_a_changed_slide_is_never_shown_and_a_damaged_heatmap_is_an_error(tmp_path):
    out = graded(tmp_path)
    drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(3))
    assert run("report", out).exit_code == 0 and not list(out.glob("report/**/*.jpg"))
    assert "has changed" in page_of(out)[1]["message"] and "damaged_file" not in page_of(out)[0]
    next(out.glob("heatmaps/*")).write_text("damaged")
    assert run("report", out).exit_code == 1


@pytest.mark.parametrize("options", [("--small",), ("--close-ups", 0)])
def test_damage_met_in_close_ups_or_tiles_is_flagged_on_every_page(tmp_path, options):
    path = drawing.write_slide(tmp_path / "s.tif", PIXELS, compression="jpeg")
    drawing.overwrite_tile(path, 24 + 22, 0, b"garbage")
    out = stored(tmp_path / "out", [(SlideRequest(path, case="P1"), replace(heatmap_of(CLASSES), pitch_px=(128, 128)))])
    for _ in range(2):
        assert "damaged" in run("report", out, *options).output
        pages = [page.read_text() for page in out.glob("report/**/*.html")]
        assert len(pages) == 3 and all(re.search("damaged[ _]file", text) for text in pages)
    if "--small" not in options:
        assert "crossed out" in page_of(out)[1]["message"] and np.ptp(tile(out, "0-2-0"), axis=2).max() < 4


def test_a_decoder_that_crashes_costs_the_slide_its_pictures_and_raises_a_flag(tmp_path, monkeypatch):
    monkeypatch.setattr("gleason_jax.reports.slide_pixels.write_tiles", crash)
    out = graded(tmp_path)
    assert "decoder crashed" in run("report", out).output
    assert "unreadable file" in page_of(out)[0] and page_of(out)[1]["tiles"] is None


def test_a_slide_without_tissue_is_shown_whole(tmp_path):
    path = drawing.write_slide(tmp_path / "s.tif", PIXELS)
    run("report", out := stored(tmp_path / "out", [(SlideRequest(path), NO_TISSUE)]), "--small")
    text, shown = page_of(out)
    assert ">no tissue<" in text and {"0-0-0", "0-3-0"} <= set(shown["tiles"]["names"])
    assert (
        tile(out, "0-3-0")[100:300, 50:400, 1].mean() < 170 and "slides/s-" in (out / "report/index.html").read_text()
    )


def test_other_pages_can_lie_beside_the_report_but_not_in_its_place(tmp_path):
    out = stored(tmp_path / "out", [(SlideRequest(tmp_path / "a.svs"), heatmap_of(core()))])
    (tmp_path / "t.csv").write_text("slide,grade\na,0")
    words = "evaluate", out, "--reference", tmp_path / "t.csv", "--report"
    assert run(*words, out / "report" / "index.html").exit_code == 2
    run(*words, mine := out / "report" / "x.html")
    (foreign := out / "report" / "style.css").write_text("mine")
    assert "style.css" in run("report", out).output and foreign.read_text() == "mine"
    foreign.unlink()
    assert run("report", out).exit_code == 0 and "Agreement with the reference" in mine.read_text()


def test_each_pattern_and_then_each_region_gets_a_close_up_of_its_surest_cell():
    classes = np.array([1, 1, 2, *[0] * 9, 1, 1, *[0] * 6, 1, 1, 1, *[0] * 7])
    probabilities = SURE[classes] * 0.9
    probabilities[:3] = (0.01, 0.37, 0.62, 0), (0.05, 0.95, 0, 0), (0, 0, 1, 0)
    probabilities[[21, 27]] = (0.08, 0.92, 0, 0), (0.3, 0.7, 0, 0)
    shares = np.where(np.arange(30) == 12, 0.2, 1)
    assert choose_cells(np.argwhere([classes > -1]), probabilities, classes, shares, 5) == [2, 1, 21, 13, 27]


@given(st.integers(0, 10**6))
def test_a_reason_states_the_rule_that_gave_the_cell_its_class(seed):
    generator = np.random.default_rng(seed)
    thresholds, cells = Thresholds(*generator.random(4).round(2)), generator.dirichlet([0.6] * 4, 40)
    classes = cell_classes(cells, thresholds)
    for cell, called, likeliest in zip(cells, classes, likeliest_classes(cells, classes), strict=True):
        reason = reason_for(called, likeliest, thresholds)
        assert bool(reason) == (called != cell.argmax())
        if pair := re.search(r"GP(\d) wins (only )?with over (\d+)% of GP(\d) and", reason):
            severe, mild = cell[int(pair[1]) - 2], cell[int(pair[4]) - 2]
            assert (100 * severe / (severe + mild) > int(pair[3])) == (called == int(pair[1]) - 2) == (not pair[2])
        elif reason:
            assert (100 * cell[0] > int(re.search(r"(\d+)%", reason)[1])) == (called == 0) == ("only if" in reason)


@given(st.integers(0, 10**6))
def test_the_jumps_pass_every_tumor_cell_at_a_size_that_shows_glands(seed):
    heatmap = random_heatmap(np.random.default_rng(seed))
    stops = viewer_data(slide(heatmap), heatmap)["stops"]
    centers = 256 * (heatmap.cell_positions[cell_classes(heatmap.cell_probabilities, Thresholds()) > 0, ::-1] + 0.5)
    boxes = np.reshape([stop["box"] for stop in stops], (-1, 1, 4))
    assert ((centers > boxes[..., :2]) & (centers < boxes[..., :2] + boxes[..., 2:])).all(2).any(0).all()
    assert (boxes[..., 2:] <= 13 * 256).all()


def test_no_probability_reads_as_certain():
    result = slide(heatmap_of(np.ones((6, 40), int)), model=STARTER)
    assert result.grading.probabilities["GG1"] == 1 and listed_slide(result)["texts"]["p"] == ">99%"
    shown = re.findall(r'"number">(.*?)<', render("slide_summary.html", result=result))
    assert shown[:5] == ["&lt;1%", "&gt;99%", "&lt;1%", "&lt;1%", "&lt;1%"]
    assert list(map(format_probability, (0, 0.009, 0.01, 0.99, 0.991))) == ["<1%", "<1%", "1%", "99%", ">99%"]


def test_figures_are_rounded_once():
    result = slide(heatmap_of(core((1, slice(6), slice(40)))))
    grading = replace(result.grading, tumor_pct=13.4996, probabilities={"GG1": 0.73496, "GG2": 0.26504})
    texts = listed_slide(replace(result, grading=grading, tissue_mm2=2.34996))["texts"]
    assert (texts["tumor_pct"], texts["p"], texts["tissue_mm2"]) == ("13%", "73%", "2.3")
    assert list(map(format_percent, (0, 0.3, 99.7, 100))) == ["0%", "<1%", ">99%", "100%"]
    assert list(map(format_area, (0.004, 0.016, 0.996))) == ["<0.01", "0.02", "1.0"]

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gleason_jax
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.reports.cohort import write_report
from gleason_jax.reports.exports import as_geojson, class_regions
from gleason_jax.slides.annotations import read_regions
from gleason_jax.slides.label_maps import map_regions
from gleason_jax.slides.slide import Slide
from tests import drawing
from tests.command import rows, run
from tests.training import lab

HOSTILE = "\"'><img src=x onerror=alert(1)>{{7}}#%3F?.tif"
HOSTILE_CASE = "</script><script>alert(2)</script>&x=1"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Graded by the starter with a threshold that calls every cell tumor."""
    folder = tmp_path_factory.mktemp("report")
    save_model(load_model().with_settings(thresholds=Thresholds(1.0)), folder / "model")
    drawing.write_slide(folder / HOSTILE, np.vstack([drawing.biopsy()[:640], drawing.biopsy(1, grain=3)]))
    drawing.write_slide(folder / "plain.tif", drawing.biopsy(2).repeat(2, 1), (0.5, 1))
    quoted = HOSTILE.replace('"', '""')
    (folder / "m.csv").write_text(f'slide,case\n"{quoted}",{HOSTILE_CASE}\nplain.tif,7\nlost.tif,7')
    gleason_jax.grade(folder / "m.csv", folder / "out", model=folder / "model")
    assert run("report", folder / "out").exit_code == 0
    return folder / "out"


@given(st.integers(0, 10**6), st.floats(0.2, 2), st.floats(0.2, 2), st.sampled_from([(0, 0), (5003, 77)]))
def test_polygons_are_valid_and_read_back_to_the_same_cells(tmp_path_factory, seed, x_mpp, y_mpp, crop):
    generator, path = np.random.default_rng(seed), tmp_path_factory.mktemp("qupath") / "a.geojson"
    grid = generator.choice([0, 1, 2, 3, 5], generator.integers(1, 14, 2), p=generator.dirichlet(np.ones(5) / 2))
    heatmap = Heatmap(grid, (128 / x_mpp, 128 / y_mpp))
    path.write_text(as_geojson(class_regions(grid < 5, grid[grid < 5]), heatmap, crop))
    for feature in json.loads(path.read_text())["features"]:
        assert shapely.geometry.shape(feature["geometry"]).is_valid
        assert all(ring[0] == ring[-1] for ring in feature["geometry"]["coordinates"])
        assert feature["properties"]["classification"].keys() == {"name", "color"}
    labels = map_regions(read_regions(path, crop), {}, Slide((), (x_mpp, y_mpp)), grid.shape, path)
    np.testing.assert_array_equal(labels, grid.repeat(8, 0).repeat(8, 1))


def test_training_reads_a_corrected_export_and_a_new_report_keeps_it(results, tmp_path):
    row, (export,) = rows(results)[1], results.glob("qupath/plain-*.geojson")
    heatmap, drawn = Heatmap.load(results / row["heatmap"]), json.loads(export.read_text())
    drawn["features"].append(lab.feature("non-tumor", 512, 128, 768, 256))
    export.write_text(corrected := json.dumps(drawn))
    assert run("report", results).exit_code == 0 and export.read_text() == corrected
    (tmp_path / "t.csv").write_text(f"slide,annotation\n{row['slide']},{export}")
    (image,) = lab.stored([tmp_path / "t.csv"], tmp_path)
    expected = cell_classes(heatmap.cell_probabilities, Thresholds(1.0))
    assert image.cell_labels[image.is_tissue].tolist() == [0, *expected[1:]]


def test_the_ome_tiff_has_the_probabilities_at_128_um(results):
    with tifffile.TiffFile(next(results.glob("qupath/plain-*.ome.tif"))) as tiff:
        pixels, values = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"], tiff.asarray()
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeY"], pixels["PhysicalSizeXUnit"]) == (128, 128, "µm")
    assert pixels["Channel"][2]["Name"] == "GP4"
    stored = Heatmap.load(results / rows(results)[1]["heatmap"]).probabilities
    np.testing.assert_array_equal(np.moveaxis(values, 0, -1), np.nan_to_num(stored))


def test_a_close_up_is_of_its_cell(results):
    picture = next(results.glob("report/slides/plain-*.jpg"))
    top, left = (128 * int(number) for number in picture.stem.split("-")[-2:])
    with Image.open(picture) as image:
        center = np.asarray(image, int)[192:320, 192:320]
    assert np.abs(center - drawing.biopsy(2)[top : top + 128, left : left + 128]).mean() < 4


def test_results_of_version_0_1_get_pages_once_their_model_is_given(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released" / "results_0_1", out := tmp_path / "out")
    other = replace(load_model(), svm=None)
    assert "--model" in write_report(out, other).problems["a.tif"]
    vars(other)["label"] = rows(out)[0]["model"]
    assert write_report(out, other).pages == 1


def test_from_the_cohort_to_a_slide_in_a_browser(results, page):
    page.goto((results / "report" / "index.html").as_uri())
    names = page.locator("#slides tbody td:first-child")
    assert names.all_inner_texts() == [HOSTILE, "plain.tif", "lost.tif"] and "cannot be opened" in page.inner_text(
        "#slides"
    )
    page.fill("#case", "7")
    page.click("#tally [value=failed]")
    assert names.all_inner_texts() == ["lost.tif"]
    page.click("#tally [value=failed]")
    page.fill("#case", "script")
    with page.expect_navigation():
        page.get_by_role("link", name=HOSTILE).click()
    assert page.inner_text("h1") == HOSTILE and page.inner_text(".headline") == rows(results)[0]["grade"]
    assert page.locator("#pieces tr").count() == 3 and "mm² of tissue" in page.inner_text("#flags")
    assert set(page.evaluate("[...document.images].map(image => image.naturalWidth)")) == {512}
    page.wait_for_selector("canvas[data-sharp=true]")
    with page.expect_navigation():
        page.get_by_role("link", name=HOSTILE_CASE).click()
    assert page.inner_text("h1") == f"Case {HOSTILE_CASE}" and HOSTILE in page.inner_text("#cores")
    with page.expect_navigation():
        page.click("nav a")
    assert names.all_inner_texts() == [HOSTILE] and page.input_value("#case") == "script"

"""The exported table, as `evaluate`, `recalibrate` and `train` read it."""

import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from gleason_jax.models.folder import load_model
from gleason_jax.results.verdicts import Relabelled
from gleason_jax.review.regions import as_geojson, merged_shapes
from gleason_jax.slides.annotations import read_regions
from gleason_jax.slides.label_maps import map_regions
from gleason_jax.slides.labels import Label
from gleason_jax.slides.slide import Slide
from gleason_jax.tables import read_table
from gleason_jax.training.bags.kinds import bag_of
from gleason_jax.training.bags.rounds import label_bags
from gleason_jax.training.workspace import Workspace
from tests.command import run
from tests.heatmaps import SURE
from tests.review.conftest import HOSTILE, LAB_SLIDES, box, rows_of
from tests.training import lab

FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "@SUM(A1)", "\t-2"]
NOTES = [*FORMULAS, 'a, "b"\r\n3.tif,P3,5+5\n', '"', "#REF!", "\0µ\u202e", "Total", "slide"]
NOT_GRADED = ("sizeless.tif", "blank.tif", "cut.tif", "lost.tif")


@pytest.fixture
def table(ana, results, tmp_path):
    """A verdict on every slide, exported to another folder."""
    for number, note in zip(range(LAB_SLIDES), NOTES, strict=True):
        ana.give(f"{number}.tif", "3+3" if number % 2 else "benign", note=note)
    for name in NOT_GRADED:
        ana.give(name, "4+4", regions=[box("GP4", 300, 200, 500, 400)])
    ana.give(HOSTILE, "undecided", regions=[box("GP5", 256, 128, 384, 256)])
    ana.give("cropped.tif", "4+3", regions=[box("GP4", 432, 216, 656, 304), box("GP3", 0, 0, 99, 99)])
    left, top, width, height = ana.slide("scenes.tif")["viewer"]["labels"][1]["box"]
    ana.give("scenes.tif", "3+3", regions=[box("GP3", left, top, left + width, top + height)])
    result = run("export-verdicts", results, "--out", path := tmp_path / "elsewhere" / "verdicts.csv")
    assert result.exit_code == 0 and "label no tissue" in result.output and "not_for_training" in result.output
    assert path.read_bytes() == ana.client.post("/api/exports", json={}).json()["table"].encode()
    return path


def label_raster(image):
    """The labels on the slide's grid of 16 µm."""
    rows, columns = image.cells.max(0) + 1
    return image.crop(image.labels, 0, 0, rows, columns, Label.UNLABELLED)


def test_evaluate_and_recalibrate_take_the_table(table, results, graded, tmp_path):
    fields = [text for row in rows_of(table.read_text("utf-8")) for text in row.values()]
    assert "'=1+1" in fields and not [text for text in fields if text.lstrip().startswith(("=", "+", "-", "@"))]
    assert run("evaluate", results, "--reference", table, "--json", tmp_path / "e.json").exit_code == 0
    found = json.loads((tmp_path / "e.json").read_text())
    assert (found["count"], found["agreement"]["value"]) == (12, pytest.approx(6 / 12))
    assert sorted(map(len, found["left_out"].values())) == [1, 1, 3]
    for name, data in (("stored", [results, "--reference", table]), ("read", [table])):
        result = run("recalibrate", *data, "--model", graded / "tumor", "--out", tmp_path / name, "--keep-weak")
        assert result.exit_code == 0, result.output
        # The manifest's test slide stays out.
        assert len(load_model(tmp_path / name).settings.calibrated_on) == 11
    assert "exists" in run("export-verdicts", results, "--out", table).output


def test_train_learns_a_region_on_the_pixels_where_it_was_drawn(table, tmp_path, monkeypatch):
    class Enough(Exception):
        pass

    def run_stage(_self, _name, _network, _stage, images, *_):
        for image in images:
            taught[image.source.image.name] = label_raster(image)
        if {"cropped.tif", HOSTILE} <= taught.keys():
            raise Enough

    taught, gaps = {}, ["--without", "GP4", "--without", "GP5"]
    monkeypatch.setattr(Workspace, "run_stage", run_stage)
    (tmp_path / "recipe.json").write_text(json.dumps(lab.RECIPE))
    with pytest.raises(Enough):
        run("train", table, "--out", tmp_path / "model", "--recipe", tmp_path / "recipe.json", "--steps", 1, *gaps)
    assert not taught.keys() & {"scenes.tif", *NOT_GRADED}
    # 16 px across, and 8 px down.
    assert (taught["cropped.tif"][27:38, 27:41] == Label.GP4).all()
    assert np.argwhere(taught[HOSTILE] != Label.UNLABELLED)[[0, -1]].tolist() == [[8, 16], [15, 23]]


def test_the_rest_of_a_slide_is_learned_from_its_grade_and_no_tumor_is_forced_on_it(table, ana, results, tmp_path):
    ana.give("0.tif", "benign", regions=[box("non-tumor", 64, 64, 128, 128)])
    ana.give("1.tif", "3+3", regions=[box("non-tumor", 64, 64, 128, 128)])
    table.unlink()
    assert run("export-verdicts", results, "--out", table).exit_code == 0
    images = {image.source.image.name: image for image in lab.stored([table], tmp_path / "cells")}
    drawn = np.full(label_raster(images["cropped.tif"]).shape, Label.UNLABELLED)
    drawn[27:38, 27:41] = Label.GP4
    np.testing.assert_array_equal(label_raster(images["cropped.tif"]), drawn)
    assert images["scenes.tif"].label_counts == (0, 15, 0, 0, 0, 15)
    assert images["0.tif"].label_counts == (18, 0, 0, 0, 0, 0) and not bag_of(images[HOSTILE])

    def looking_like(kind):
        looks = lambda image: SURE[[kind * bool(image.source.grade_group)] * sum(image.label_counts)]  # noqa: E731
        return dict(zip(images, label_bags(list(images.values()), tmp_path, looks), strict=True))

    benign, tumor = looking_like(Label.NON_TUMOR), looking_like(Label.GP3)
    # The outlined tumor may be all of it, and its edges stay where they are.
    np.testing.assert_array_equal(label_raster(benign["cropped.tif"]) == Label.GP4, drawn == Label.GP4)
    assert benign["cropped.tif"].label_counts[Label.GP3] == 0 < benign["cropped.tif"].label_counts[Label.NON_TUMOR]
    # With only benign tissue outlined, the grade's tumor is somewhere else.
    assert benign["1.tif"].label_counts[:2] == (1, 3) and tumor["1.tif"].label_counts[:2] == (1, 17)


def test_several_readers_give_one_row_by_majority_or_a_row_each(ana, results, reader_of, tmp_path):
    ben, cy = reader_of(results, "=Ben"), reader_of(results, "Cy")
    for reader, first, second, label in (
        (ana, "3+4", "3+3", "GP3"),
        (ben, "3+4", "benign", "GP4"),
        (cy, "5+5", None, "GP5"),
    ):
        reader.give("1.tif", first, note=label, regions=[box(label, 64, 64, 128 if reader is ben else 256, 128)])
        reader.give("2.tif", second, regions=[box("GP3", 64, 64, 256, 128)] * (reader is ana))
    ana.give("3.tif", "benign", regions=[box("GP3", 64, 64, 256, 128)])
    rows, remarks = ana.export()
    assert [row["grade"] for row in rows.values()] == ["3+4", "", ""]
    assert rows["1.tif"]["note"] == "Ana: GP3 | =Ben: GP4 | Cy: GP5"
    (region,) = read_regions(results / rows["1.tif"]["annotation"])
    assert (region.name, region.box.bounds) == ("GP3", (128, 64, 256, 128))
    assert all(rows[name]["not_for_training"] and not rows[name]["annotation"] for name in ("2.tif", "3.tif"))
    assert "majority" in remarks and "benign and outline tumor" in remarks
    assert [row["grade"] for row in ben.export(only_mine=True)[0].values()] == ["3+4", "benign"]
    assert "=Ben, Ana, Cy" in run("export-verdicts", results, "--out", tmp_path / "a.csv", "--reader", "Di").output
    assert run("export-verdicts", results, "--out", tmp_path / "panel.csv", "--each-reader").exit_code == 0
    assert len(read_table(tmp_path / "panel.csv", "slide")) == 6
    assert run("evaluate", results, "--reference", tmp_path / "panel.csv", "--json", tmp_path / "e.json").exit_code == 0
    assert json.loads((tmp_path / "e.json").read_text())["count"] == 1


@given(st.integers(0, 10**6), st.floats(0.2, 2), st.floats(0.2, 2), st.sampled_from([(0, 0), (5003, 77)]))
def test_strokes_that_cross_and_overlap_label_what_the_page_shows(tmp_path_factory, seed, x_mpp, y_mpp, crop):
    generator, path = np.random.default_rng(seed), tmp_path_factory.mktemp("regions") / "a.geojson"
    strokes = [generator.uniform(-50, 560, (generator.integers(3, 9), 2)) / (x_mpp, y_mpp) for _ in range(3)]
    drawn = [Relabelled(label=f"GP{n + 3}", rings=[stroke.round(1).tolist()]) for n, stroke in enumerate(strokes)]
    drawn.append(Relabelled(label="non-tumor", rings=[[(1, 1), (5, 5), (9, 9)]]))
    shapes = merged_shapes([drawn])
    assert all(shape.is_valid for _, shape in shapes)
    path.write_text(as_geojson(shapes, crop))
    found = map_regions(read_regions(path, (9, 9)), {}, Slide((), (x_mpp, y_mpp)), (4, 4), path)
    y, x = (np.indices(found.shape) + 0.5) * 16
    x, y, expected = x / x_mpp, y / y_mpp, np.full(found.shape, Label.UNLABELLED)
    for number in sorted(range(3), key=lambda n: -shapely.make_valid(shapely.Polygon(strokes[n])).area):
        (x0, y0), (x1, y1) = strokes[number].T[..., None, None], np.roll(strokes[number], 1, 0).T[..., None, None]
        crossings = ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        expected[crossings.sum(0) % 2 == 1] = Label.GP3 + number
    edges = shapely.MultiLineString([np.vstack([stroke, stroke[:1]]) * (x_mpp, y_mpp) for stroke in strokes])
    is_clear = shapely.distance(edges, shapely.points(x * x_mpp, y * y_mpp)) > 6
    np.testing.assert_array_equal(found[is_clear], expected[is_clear])

"""The package as a notebook uses it."""

import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gleason_jax
from gleason_jax import UsageError
from gleason_jax.slides import synthetic
from gleason_jax.slides.arrays import ArraySlide
from tests import drawing
from tests.command import rows, run

MARKUP = "<img src=x onerror=alert(1)>$a$"
RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(scope="module")
def manifest(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    for name, number in (("a.tif", "01"), (f"{MARKUP}.tif", "12"), ("c.tif", "23"), ("d.tif", "30")):
        shutil.copy(archive / f"{number}.tif", folder / name)
    lines = ["slide,case,block", "a.tif,007,NA", f"{MARKUP}.tif,007,=1+1", "c.tif,008,01", "d.tif,009,"]
    (folder / "slides.csv").write_text("\n".join(lines))
    return folder / "slides.csv"


@pytest.fixture(scope="module")
def stored(grader, manifest):
    return grader.grade(manifest, manifest.with_name("results"))


@pytest.fixture(scope="module")
def in_memory(grader, manifest):
    return grader.grade(manifest)


@pytest.fixture(scope="module")
def pixels(archive):
    return tifffile.imread(archive / "12.tif")


def test_without_a_folder_the_results_are_the_same(stored, in_memory):
    assert [one.status for one in in_memory.slides] == ["graded", "graded", "failed", "graded"]
    for kept, loose in zip(stored.slides, pickle.loads(pickle.dumps(in_memory)).slides, strict=True):
        assert loose == replace(kept, heatmap="", overlay="", tissue_picture="")
        np.testing.assert_array_equal(loose.probabilities, kept.probabilities)
        np.testing.assert_array_equal(loose.picture, kept.picture)
    pd.testing.assert_frame_equal(in_memory.to_pandas("cases"), stored.to_pandas("cases"))
    with pytest.raises(UsageError, match="no folder"):
        _ = in_memory.table


def test_without_a_folder_nothing_is_left_behind_even_after_an_interruption(grader, pixels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def interrupt(done, _total):
        if done:
            assert list(tmp_path.iterdir())
            raise KeyboardInterrupt

    assert grader.grade(pixels, mpp=2).slides[0].grade
    with pytest.raises(KeyboardInterrupt):
        grader.grade(pixels, mpp=2, on_progress=interrupt)
    assert not list(tmp_path.iterdir())


def test_a_result_gives_its_cells_and_their_place(grader, slide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (result,) = grader.grade(slide, "out").slides
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(result.probabilities, np.load(tmp_path / "out" / result.heatmap)["probabilities"])
    corners = np.argwhere(~np.isnan(result.probabilities[..., 0]))[:, ::-1] * result.pitch_px + result.origin_px
    assert [*corners.min(0), *(corners.max(0) + result.pitch_px)] == [256, 128, 896, 512]
    assert json.loads(json.dumps(asdict(result)))["slide"] == str(slide)
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(UsageError, match="load_results"):
        _ = result.picture


def test_an_array_gets_the_result_of_the_same_pixels_in_a_file(grader, tmp_path):
    pixels = drawing.biopsy()
    Image.fromarray(pixels).save(tmp_path / "a.png", compress_level=1)
    tiff = drawing.write_slide(tmp_path / "a.tif", pixels, downsamples=(1,))
    first, *others = grader.grade([pixels, tmp_path / "a.png", Image.fromarray(pixels), tiff], mpp=1).slides
    assert [one.slide for one in (first, others[1])] == ["array 1", "array 2"]
    for other in others:
        np.testing.assert_allclose(other.probabilities, first.probabilities, atol=1e-5)
        assert (other.grade, other.tissue_mm2, other.pitch_px) == (first.grade, first.tissue_mm2, (128, 128))


@given(st.integers(5, 600), st.integers(5, 600), st.sampled_from(["f2", "f4", "f8", "u2", ">u2", "i8"]), st.data())
def test_every_form_of_an_image_gives_the_same_pixels(tmp_path_factory, height, width, dtype, data):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    samples = np.dstack([pixels, np.full((height, width), 255)]) if data.draw(st.booleans()) else pixels.astype(int)
    samples = (samples * data.draw(st.sampled_from([1, 1 / 255 if "f" in dtype else 257]))).astype(dtype)
    samples = samples.transpose(2, 0, 1) if data.draw(st.booleans()) else samples
    written = ArraySlide(samples, "it").write(tmp_path_factory.getbasetemp() / "array.tif")
    np.testing.assert_array_equal(tifffile.imread(written), pixels)


def test_transparency_is_glass_and_a_palette_is_color(pixels, tmp_path):
    clear = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    clear[:9] = 0
    palette, expected = Image.fromarray(pixels).quantize(), pixels.copy()
    expected[:9] = 255
    for image, colors in ((clear, expected), (Image.fromarray(clear), expected), (palette, palette.convert("RGB"))):
        np.testing.assert_array_equal(tifffile.imread(ArraySlide(image, "it").write(tmp_path / "a.tif")), colors)


def test_an_image_that_is_not_clear_is_refused_with_the_cause(grader, pixels, tmp_path):
    for image, cause in (
        (pixels[..., 0], "grayscale"),
        (pixels[..., :1], "grayscale"),
        (Image.fromarray(pixels).convert("LA"), "grayscale"),
        (pixels[None], r"list\(array\)"),
        (pixels[:0], r"\(0, 320, 3\)"),
        (pixels / 127 - 1, "normalization"),
        (pixels / 200, "what white is"),
        (pixels.astype(np.uint16) << 4, "what white is"),
        (np.where(pixels > 200, np.nan, pixels), "nan"),
        (pixels > 200, "bool"),
        (7, "type int"),
        (pd.DataFrame({"slide": ["a.tif"]}), "column of paths"),
    ):
        with pytest.raises(UsageError, match=cause):
            grader.grade(image, tmp_path / "out", mpp=2)
    with pytest.raises(UsageError, match="no pixel size"):
        grader.grade(pixels, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_arrays_graded_into_a_folder_keep_their_rows_and_are_graded_once(grader, pixels, tmp_path, networked):
    first = grader.grade([pixels, pixels], tmp_path, mpp=2)
    networked.clear()
    assert grader.grade(pixels, tmp_path, mpp=2).slides == first.slides[:1] and not networked
    last = grader.grade(pixels[::-1], tmp_path, mpp=2)
    assert len(last.slides) == 1 and list(last.to_pandas().slide) == [row["slide"] for row in rows(tmp_path)]
    assert sorted(map(Path, last.to_pandas().slide)) == sorted((tmp_path / "arrays").iterdir())
    assert len(rows(tmp_path)) == 3


def test_a_column_of_paths_is_no_image(grader, stored):
    paths = stored.to_pandas().slide[:1]
    for column in (paths, paths.to_numpy(str)):
        assert [one.slide for one in grader.grade(column).slides] == list(paths)


@pytest.mark.parametrize("table", ["grades", "pieces", "cores", "cases"])
def test_a_frame_is_the_table_with_types_that_its_values_do_not_change(stored, table):
    frame, path = stored.to_pandas(table), stored.folder / f"{table}.csv"
    expected = pd.read_csv(path, dtype=frame.dtypes.to_dict(), keep_default_na=False, na_values="")
    pd.testing.assert_frame_equal(frame, expected.replace("'=1+1", "=1+1"))
    assert (frame.case[0], frame.grade_group.dtype, frame.tumor_pct.dtype) == ("007", "Int64", float)
    numbers = set(pd.read_csv(path).dropna(axis=1, how="all").select_dtypes("number")) - {"case", "block"}
    assert numbers <= set(frame.select_dtypes("number"))
    empty = replace(stored, listed=()).to_pandas(table)
    assert empty.select_dtypes("number").dtypes.equals(frame.select_dtypes("number").dtypes)


def test_an_unknown_table_is_named(stored):
    with pytest.raises(UsageError, match="grades, pieces, cases, cores"):
        stored.to_pandas("slides")


def test_results_load_without_a_write_even_from_earlier_releases(stored, tmp_path):
    assert gleason_jax.load_results(stored.folder).slides == stored.slides
    for name in ("results", "results_0_1"):
        folder = shutil.copytree(RELEASED / name, tmp_path / name)
        before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
        loaded = gleason_jax.load_results(folder)
        assert list(loaded.to_pandas().grade.fillna("")) == [row["grade"] for row in rows(folder)]
        assert loaded.slides[0].probabilities.shape[2] == 4 and "<img" in loaded.slides[0]._repr_html_()
        assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_notebook_shows_results_with_names_as_text(in_memory, page):
    page.set_content(in_memory._repr_html_() + "".join(one._repr_html_() for one in in_memory.slides))
    text = page.inner_text("body")
    assert text.count(MARKUP) == 2 and text.count("not a medical device") == 5 and "damaged" in text
    assert page.evaluate("Promise.all([...document.images].map(one => one.decode())).then(all => all.length)") == 3
    many = replace(in_memory, slides=in_memory.slides * 1000)
    assert "3,980 more" in many._repr_html_() and len(many._repr_html_() + repr(many)) < 20_000


def test_evaluate_gives_the_commands_figures_from_runs_and_frames(stored, in_memory, tmp_path):
    reference = pd.DataFrame({"slide": ["a", MARKUP, "c", "d"], "grade": [0, 2, None, 5]})
    (tmp_path / "truth.csv").write_text(f"slide,grade\na,0\n{MARKUP},2\nc,\nd,5")
    run("evaluate", stored.folder, "--reference", tmp_path / "truth.csv", "--json", tmp_path / "command.json")
    expected = json.loads((tmp_path / "command.json").read_text())
    gleason_jax.evaluate(stored, reference.set_index("slide"), json=tmp_path / "python.json")
    assert expected["count"] == 3 and json.loads((tmp_path / "python.json").read_text()) == expected
    assert gleason_jax.evaluate(in_memory, reference)["confusion"] == expected["confusion"]
    assert gleason_jax.evaluate(in_memory.to_pandas(), reference, second=in_memory)["runs"] == ["grades", "second"]


def test_masks_in_a_folder_are_left_out_aloud_and_graded_if_named(archive, pixels, tmp_path):
    for name in ("a.tif", "a_mask.tif", "b_mask.svs", "labels/c_MASK.tiff", "pictures/d_mask.tif"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(archive / "01.tif", tmp_path / "in" / name)
    Image.fromarray(pixels).save(tmp_path / "in/pictures/d.png")
    output = run("grade", tmp_path / "in", "--out", tmp_path / "out", "--mpp", 2).output
    assert [Path(row["slide"]).name for row in rows(tmp_path / "out")] == ["a.tif", "b_mask.svs", "d.png"]
    assert all(name in output for name in ("Left out as masks", "a_mask.tif", "c_MASK.tiff", "d_mask.tif"))
    run("grade", tmp_path / "in/a_mask.tif", "--out", tmp_path / "out")
    assert [row["status"] for row in rows(tmp_path / "out")] == ["graded"] * 4


def test_a_drawn_biopsy_replaces_only_another(slide, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (slide, tmp_path / "notes.txt", tmp_path):
        with pytest.raises(UsageError, match="would be lost"):
            gleason_jax.draw_biopsy(path)
    drawn = drawing.write_slide(tmp_path / "drawn.tif", drawing.blank(16, 16), description=synthetic.DESCRIPTION)
    assert tifffile.imread(gleason_jax.draw_biopsy(drawn, area_mm2=0.1)).shape[0] > 2000


def test_importing_loads_no_large_library_and_reading_results_no_jax():
    script = f"""
import sys, gleason_jax
assert not {{"numpy", "pandas", "jax"}} & sys.modules.keys()
gleason_jax.load_results({str(RELEASED / "results")!r}).slides[0].probabilities
assert not {{"pandas", "jax"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(gleason_jax, name) and name in dir(gleason_jax) for name in gleason_jax.__all__)

"""The store of training cells: exact pixels, small handles, and slides that fail."""

import json
import os
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from gleason_jax.common.errors import RunError, UsageError
from gleason_jax.inference.engine import Engine
from gleason_jax.models.folder import load_model
from gleason_jax.pipeline import opening
from gleason_jax.pipeline.heatmaps import map_slides
from gleason_jax.slides.labels import Label
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.tiles import GLASS
from gleason_jax.training.calibration_slides import map_graded_slides
from gleason_jax.training.data import cell_store, lookalikes
from gleason_jax.training.data.cell_store import CellStore
from gleason_jax.training.data.cell_tables import write_table
from gleason_jax.training.data.pixel_files import PixelFile
from gleason_jax.training.data.source import DataOptions, Source
from gleason_jax.training.held_out import hold_out
from tests import drawing
from tests.command import run
from tests.training.failing_decoder import FailingIngest, failing_survey
from tests.training.lab import feature, write_graded_slide


@pytest.fixture
def store(tmp_path):
    return CellStore(tmp_path / "cells", 2.0, None, DataOptions())


@pytest.fixture
def ingested(monkeypatch):
    """A list that gets the name of each image that is read."""
    names, real = [], cell_store.Ingest
    monkeypatch.setattr(
        cell_store, "Ingest", lambda source, *rest: names.append(source.image.stem) or real(source, *rest)
    )
    return names


def slides(folder, *names):
    for seed, name in enumerate(names):
        write_graded_slide(folder / f"{name}.tif", "3+4", seed)
    return [Source(folder / f"{name}.tif", annotation=folder / f"{name}.geojson") for name in names]


@pytest.mark.parametrize("seed", range(4))
def test_any_pixels_come_back_exactly_however_they_are_indexed(tmp_path, seed):
    generator = np.random.default_rng(seed)
    count, side = generator.integers(1, 40, 2).tolist()
    pixels = generator.integers(0, 256, (count, side, side, 3), np.uint8)
    file = PixelFile(str(tmp_path / "a"), count, side, is_lossless=True)
    file.write(np.array_split(pixels, 3))
    for which in (0, -1, slice(1, None, 2), generator.integers(0, count, 9), generator.random(count) < 0.5, []):
        np.testing.assert_array_equal(file[which], pixels[which], strict=True)


def test_any_crop_is_that_part_of_the_slide(store, slide):
    image, generator = store.load(Source(slide)), np.random.default_rng(0)
    whole = np.full((30 * 64, 30 * 64, 3), GLASS, np.uint8)
    for (row, column), cell in zip((image.cells + 10) * 64, image.pixels[:], strict=True):
        whole[row : row + 64, column : column + 64] = cell
    for top, left, height, width in generator.integers((-400, -400, 1, 1), (600, 700, 400, 400), (60, 4)):
        found = image.crop(image.pixels, top / 64, left / 64, height / 64, width / 64, GLASS)
        np.testing.assert_array_equal(found, whole[640 + top :, 640 + left :][:height, :width])
    assert image.numbers(np.array([image.cells[7], (-1, 2), (0, 0), (2, 99)])).tolist() == [7, -1, -1, -1]


def test_stored_cells_are_classified_as_grading_classifies_the_slide(store, tmp_path):
    model, sources = load_model(), slides(tmp_path, "a", "b")
    store = replace(store, mpp=model.settings.mpp, stain_target=model.settings.stain_target)
    graded = map_slides(Engine(model, "tissue"), [SlideRequest(source.image) for source in sources])
    for one, mapped in zip(hold_out(model, "tissue", list(store.load_all(sources))), graded, strict=True):
        np.testing.assert_allclose(one.probabilities, mapped.heatmap.probabilities[tuple(one.positions.T)], atol=1e-6)
        assert one.image.stain_density == mapped.quality.stain_density


def test_the_real_biopsy_takes_under_half_of_its_raw_size(store, biopsy):
    image = store.load(Source(biopsy))
    assert sum(path.stat().st_size for path in store.folder.iterdir()) < np.prod(image.pixels.shape) / 2


def test_a_teacher_sees_the_same_cells_finer(store, slide, tmp_path, ingested):
    # At 2 µm/px this patch is just two cells wide once its edge is trimmed, and at 1 µm/px a little more.
    Image.fromarray(drawing.texture(260, 260, grain=24)).save(tmp_path / "patch.png")
    for source in (Source(slide), Source(tmp_path / "patch.png", label="GP3", mpp=1.0)):
        image = replace(store, teacher_mpp=1.0).load(source)
        finer = image.for_teacher.pixels[:]
        assert finer.shape == (len(image.cells), 128, 128, 3)
        assert np.abs(finer.reshape(-1, 64, 2, 64, 2, 3).mean((2, 4)) - image.pixels[:]).mean() < 1.5
        assert store.load(source).key == image.key
    assert ingested == ["slide", "patch"]


def test_other_labels_leave_the_stored_ones_alone(store, slide, tmp_path):
    image = store.load(Source(slide, grade_group=0))
    for label in (Label.GP3, Label.GP5):
        changed = image.relabelled(np.array([label] * 4 + [Label.UNLABELLED] * 11, np.uint8), tmp_path / "round")
        assert changed.label_counts[label] == 4 and changed.label_counts[Label.UNLABELLED] == 11
        assert changed.cells_labelled(label).tolist() == [[1, 2], [1, 3], [1, 4], [1, 5]]
    assert store.load(image.source).label_counts == (15, 0, 0, 0, 0, 0)


def test_a_slide_without_tissue_is_stored_empty(store, tmp_path):
    image = store.load(Source(drawing.write_slide(tmp_path / "glass.tif", drawing.blank(512, 512))))
    assert not any(image.label_counts) and image.descriptor is None and image.stain_density is None
    assert (image.crop(image.pixels, 0, 0, 1, 1, GLASS) == GLASS).all()


def test_a_decoder_that_crashes_or_hangs_is_named_and_the_other_slides_are_kept(store, tmp_path, monkeypatch, ingested):
    sources = slides(tmp_path, "a", "crash", "hang", "b")
    with monkeypatch.context() as patch, pytest.raises(UsageError) as failure:
        patch.setattr(cell_store, "Ingest", FailingIngest)
        list(replace(store, timeout=3).load_all(sources))
    failure.match("crash.tif: The decoder crashed")
    failure.match("hang.tif: Reading made no progress for 3 s")
    assert len(list(store.folder.iterdir())) == 4, "a table and pixels for each sound slide, and nothing half written"
    assert [image.source for image in store.load_all(sources)] == sources
    assert sorted(ingested) == ["crash", "hang"]


@pytest.mark.parametrize("command", ["train --recipe small", "search", "train-classifier --preset small"])
def test_each_command_names_the_slide_that_crashed(tmp_path, monkeypatch, command):
    monkeypatch.setattr(cell_store, "Ingest", FailingIngest)
    result = run(
        *command.split(), *(source.image for source in slides(tmp_path, "a", "crash")), "--out", tmp_path / "out"
    )
    assert result.exit_code == 2 and "crash.tif: The decoder crashed" in " ".join(result.output.split())


def test_recalibration_leaves_out_and_names_the_slide_that_crashed(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "survey_slide", failing_survey)
    names = [*"abcdefghi", "crash"]
    slides(tmp_path, *names)
    rows = (f"{name}.tif,{number % 2}" for number, name in enumerate(names))
    (table := tmp_path / "t.csv").write_text("\n".join(["slide,grade", *rows]))
    mapped = map_graded_slides(load_model(), [table], DataOptions(), lambda *_: None)
    assert len(mapped.cells) == 9 and "The decoder crashed" in mapped.left_out[str(tmp_path / "crash.tif")]


def test_a_full_disk_is_not_blamed_on_the_slide(store, tmp_path, monkeypatch):
    monkeypatch.setattr(cell_store, "Ingest", FailingIngest)
    with pytest.raises(RunError, match="no room left for cells"):
        list(store.load_all(slides(tmp_path, "full")))


def test_many_failures_end_the_reading(store, tmp_path):
    with pytest.raises(UsageError, match="stopped after these 20") as failure:
        list(store.load_all([Source(tmp_path / f"lost{number}.tif") for number in range(50)]))
    assert "lost19.tif" in str(failure.value) and "lost20.tif" not in str(failure.value)


def test_a_readers_warning_reaches_the_run(store, slide, caplog):
    outlines = [feature("GP3", 256, 128, 640, 512), feature("GP4", 0, 600, 90, 690)]
    slide.with_suffix(".geojson").write_text(json.dumps(outlines))
    store.load(Source(slide, annotation=slide.with_suffix(".geojson")))
    assert "label no tissue" in caplog.text and "'GP4'" in caplog.text


def test_paths_follow_the_runs_working_folder(store, slide, monkeypatch):
    first = store.load(Source(slide))
    monkeypatch.chdir(slide.parent)
    np.testing.assert_array_equal(
        replace(store, folder=Path("here")).load(Source(Path(slide.name))).pixels, first.pixels
    )


@pytest.mark.parametrize("ending", ["cells", "npy"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5])
def test_a_file_that_was_cut_short_is_made_again(store, slide, ending, kept):
    pixels = store.load(Source(slide)).pixels[:]
    (path,) = store.folder.glob(f"*.{ending}")
    os.truncate(path, int(kept * path.stat().st_size))
    np.testing.assert_array_equal(store.load(Source(slide)).pixels, pixels)


def test_damage_within_a_file_is_named(store, slide):
    image = store.load(Source(slide))
    with Path(image.pixels.path).open("r+b") as file:
        file.seek(4096)
        file.write(bytes(20_000))
    with pytest.raises(RunError, match=f"{image.key}.*damaged"):
        image.pixels[:]


def test_the_uncompressed_files_of_earlier_releases_make_way(store, slide):
    key = store.load(Source(slide)).key
    for path, ending in zip(sorted(store.folder.iterdir()), (".npy", ".npz"), strict=True):
        path.rename(store.folder / f"{key}{ending}")
    store.load(Source(slide))
    assert sorted(path.name for path in store.folder.iterdir()) == [f"{key}.3.cells", f"{key}.3.npy"]


def test_an_image_stays_small_however_large_its_slide(store, slide, tmp_path):
    image, cells = store.load(Source(slide)), np.argwhere(np.ones((300, 300)))
    table = write_table(tmp_path / "large.npy", cells, np.ones(len(cells), bool), np.ones((len(cells), 8, 8), np.uint8))
    large = replace(image, table=table)
    tracemalloc.start()
    labels = large.crop(large.labels, 200, 200, 2, 2, Label.UNLABELLED)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (labels == Label.GP3).all() and peak < 100_000 and len(pickle.dumps(large)) < 3000


def test_the_arrays_of_many_images_hold_no_files_open(store, slide, tmp_path):
    image, labels = store.load(Source(slide)), np.random.default_rng(0).integers(0, 4, (300, 15), np.uint8)
    before = psutil.Process().num_fds()
    kept = [image.relabelled(some, tmp_path).cell_labels for some in labels]
    assert psutil.Process().num_fds() <= before
    np.testing.assert_array_equal(np.stack(kept)[:, image.is_tissue], labels)


def test_lookalikes_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr(lookalikes, "_SLIDES_AT_ONCE", 4)
    generator = np.random.default_rng(0)
    patterns = generator.normal(size=(6, lookalikes.DESCRIPTOR_SIZE - 2))
    patterns /= np.linalg.norm(patterns, axis=1, keepdims=True)
    kinds, lengths, is_doubtful = generator.integers(0, 6, 60), generator.uniform(50, 150, 60), np.arange(60) % 3 == 0
    descriptors = np.column_stack([lengths, np.full(60, 9), patterns[kinds]])
    found = {tuple(sorted(pair)) for pair in lookalikes.lookalike_pairs(descriptors.__getitem__, is_doubtful)}
    alike = (kinds[:, None] == kinds) & (np.abs(np.log(lengths[:, None] / lengths)) < np.log(1.2))
    assert found == set(map(tuple, np.argwhere(np.triu(alike & (is_doubtful[:, None] | is_doubtful))).tolist()))

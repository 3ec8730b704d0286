"""Cases, folds and sheets."""

import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.labels import Label
from gleason_jax.training.data.batches import example_batches
from gleason_jax.training.data.boxes import Box
from gleason_jax.training.data.cases import assign_folds, case_numbers
from gleason_jax.training.data.sheets import SheetSampler
from gleason_jax.training.recipe import Sampling
from tests import drawing
from tests.training import lab


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    return lab.stored([lab.write_lab(folder, 15)], folder / "cells")


def with_source(image, **changes):
    return replace(image, source=replace(image.source, **changes))


@pytest.mark.parametrize("seed", range(3))
def test_folds_keep_cases_whole_and_share_out_rare_labels(images, seed):
    paired = [
        with_source(image, case=f"Case {number // 2}".swapcase() if number % 2 else f"case {number // 2}")
        for number, image in enumerate(images)
    ]
    folds = assign_folds(paired, 3, seed)
    assert (folds[0:-1:2] == folds[1::2]).all()
    assert sorted(fold for fold, image in zip(folds, images, strict=True) if Label.GP5 in image.cell_labels) == [
        0,
        1,
        2,
    ]


def test_a_case_in_two_splits_is_an_error(images):
    with pytest.raises(UsageError, match="case case0 but in two splits"):
        case_numbers([images[0], with_source(images[1], case="case0", split="test")])
    with pytest.raises(UsageError, match="at least 3 cases"):
        assign_folds(images[:2], 3, 0)


def test_without_case_ids_the_same_tissue_is_one_case(tmp_path):
    def core(seed, angle, gamma):
        pixels = drawing.blank(1200, 1200)
        pixels[500:700, 100:1100] = drawing.texture(200, 1000, seed, grain=25)
        turned = Image.fromarray(pixels).rotate(
            angle, Image.Resampling.BILINEAR, translate=(angle // 9, 9), fillcolor=drawing.GLASS
        )
        return (drawing.GLASS * (np.asarray(turned) / drawing.GLASS) ** gamma).astype(np.uint8)

    for name, pixels in {
        "a": core(0, 0, 1),
        "b": core(1, 0, 1),
        "c": core(0, 205, 0.7)[::-1],
        "d": core(2, 20, 1),
    }.items():
        drawing.write_slide(tmp_path / f"{name}.tif", pixels, 2)
    shutil.copy(tmp_path / "d.tif", tmp_path / "e.tif")
    found = lab.stored([tmp_path], tmp_path / "cells")
    assert case_numbers(found).tolist() == [0, 1, 0, 2, 2]
    with pytest.raises(UsageError, match="the same tissue but in two splits"):
        case_numbers([found[0], with_source(found[2], split="test")])


def test_classes_are_drawn_alike_however_rare(images):
    sampler = SheetSampler(images, Sampling(collage_share=1, edge_share=0), 0)
    counts = np.bincount(np.concatenate([sampler(index).labels.ravel() for index in range(60)]), minlength=6)[:4]
    assert counts.min() > 0.5 * counts.max()


@pytest.mark.parametrize("quarters", [-1, 1, 2])
def test_a_box_is_turned_about_its_middle_with_its_labels(images, quarters):
    image, box = images[4], Box(0.5, 2.25, 3.5, 3.5)
    turned = box._replace(angle=quarters * np.pi / 2)
    for cut in (lambda one: one.pixels(image, 224, 224), lambda one: one.values(image, image.labels, 5)):
        np.testing.assert_allclose(cut(turned), np.rot90(cut(box), quarters), atol=cut(box).ndim - 2)
    wide = Box(1, 1, 1, 2.5, 1e-9)
    np.testing.assert_allclose(wide.pixels(image, 64, 160), wide._replace(angle=0).pixels(image, 64, 160), atol=1)


@pytest.mark.parametrize("turned_share", [0, 1])
@pytest.mark.parametrize("collage_share", [0, 1])
def test_labels_stay_on_their_pixels(images, collage_share, turned_share):
    sampler = SheetSampler(images, Sampling(collage_share=collage_share, turned_share=turned_share), 0)
    sheets = [sampler(index) for index in range(40)]
    green = np.stack([sheet.pixels[..., 1] for sheet in sheets]).astype(float).reshape(-1, 48, 8, 48, 8)
    labels, roughness = np.stack([sheet.labels for sheet in sheets]), np.abs(np.diff(green, axis=2)).mean((2, 4))
    by_class = [np.median(roughness[labels == label]) for label in range(4)]
    assert all(2 * smoother < rougher for smoother, rougher in itertools.pairwise(by_class))
    assert np.mean(green.mean((2, 4))[labels != Label.UNLABELLED] > 230) < 0.01
    assert {bool(sheet.visible.all()) for sheet in sheets} == {True, False}, "both contexts"


@pytest.mark.parametrize(("reuse", "workers"), [(1, 0), (3, 0), (2, 2)])
def test_batches_depend_on_the_step_alone(images, reuse, workers):
    sampler = SheetSampler(images, Sampling(sheet_cells=2, reuse=reuse), 0)
    whole = [batch.pixels for batch in example_batches(sampler, 4, reuse, 0, range(8), slice(None))]
    part = [np.array(batch.pixels) for batch in example_batches(sampler, 4, reuse, workers, range(4, 8), slice(2, 4))]
    np.testing.assert_array_equal(part[:4], np.array(whole)[4:8, 2:])
    assert len({batch.tobytes() for batch in whole}) == -(-8 // reuse)


def test_unlabelled_tissue_is_drawn_only_for_a_teacher(slide, tmp_path):
    unlabelled = lab.stored([slide], tmp_path / "cells")
    assert SheetSampler(unlabelled, Sampling(), 0, unlabelled_too=True)(0).tissue.any()
    with pytest.raises(UsageError, match="no labelled"):
        SheetSampler(unlabelled, Sampling(), 0)

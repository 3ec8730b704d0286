"""Glass of any color and ink of any kind leave the tissue as it is. Slides are in memory, at the overview's scale."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from gleason_jax.slides import stain
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_picture, open_slide
from gleason_jax.slides.patches import read_patch
from gleason_jax.slides.picture import tissue_picture
from gleason_jax.slides.tissue import find_patch_tissue, find_tissue
from gleason_jax.training.data.cell_store import CellStore
from gleason_jax.training.data.source import DataOptions, Source
from tests import drawing

SIDE, CORE = 256, np.s_[80:176, 48:208]
EXPECTED = np.pad(np.ones((6, 10), bool), ((5, 5), (3, 3)))
GLASSES = [(244, 215, 228), (246, 240, 200), (228, 237, 245), (170, 170, 170), (150, 128, 140), (255, 235, 245)]
INKS = {
    "red": (225, 55, 100),
    "violet": (120, 60, 170),
    "pink": (230, 80, 170),
    "blue": (40, 80, 190),
    "green": (40, 140, 95),
    "black": (35, 35, 40),
    "orange": (240, 140, 40),
}


def as_slide(pixels, mpp=8, quality=None):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels).astype(np.uint8)).save(file, "JPEG" if quality else "PNG", quality=quality)
    return open_picture(file).slide(mpp)


def core(**style):
    pixels = np.full((SIDE, SIDE, 3), 255.0)
    pixels[CORE] = drawing.texture(96, 160, grain=1, **style)
    return pixels


def lit(pixels, glass):
    return np.round(pixels * np.divide(glass, 255))


def stroke(color, rows, strength=1.0, degrees=0, grid=(40, 3)):
    """What a felt pen lets through."""
    streaks = Image.fromarray(np.random.default_rng(0).uniform(0.3, 1, grid).astype(np.float32))
    depth = np.zeros((SIDE, SIDE), np.float32)
    depth[rows] = np.asarray(streaks.resize((SIDE, SIDE), Image.Resampling.BILINEAR))[rows]
    depth = np.asarray(Image.fromarray(depth).rotate(degrees, Image.Resampling.BILINEAR))
    return np.divide(color, 255) ** (strength * depth[..., None])


@given(st.tuples(*[st.integers(-20, 20)] * 3), st.integers(120, 230), st.booleans())
def test_any_glass_is_found_and_made_white(tint, brightness, has_unscanned_white):
    glass = np.add(tint, brightness)
    pixels = lit(core(), glass)
    if has_unscanned_white:
        pixels = np.pad(pixels[60:200, 28:228], ((60, 56), (28, 28), (0, 0)), constant_values=255)
    tissue = find_tissue(slide := as_slide(pixels))
    np.testing.assert_array_equal(tissue.glass_color, glass)
    np.testing.assert_array_equal(tissue.mask, EXPECTED)
    balanced = read_cells(slide, tissue.thumbnail_cells, 8, tissue.stain_table(None))
    assert np.abs(balanced.astype(int) - read_cells(as_slide(core()), tissue.thumbnail_cells, 8, None)).max() <= 2


@given(st.tuples(*[st.integers(1, 254)] * 3))
def test_the_fast_balance_equals_its_table(glass):
    table, pixels = stain.balancing_table(np.array(glass)), np.random.default_rng(0).integers(0, 256, (2, 9, 7, 3))
    stain.normalize(balanced := pixels.astype(np.uint8), table)
    np.testing.assert_array_equal(balanced, table[np.arange(3), pixels])
    assert np.abs(balanced - np.minimum(pixels * 255 / glass, 255)).max() <= 1


@pytest.mark.parametrize("glass", GLASSES)
def test_blank_glass_has_no_tissue_even_beside_unscanned_white(glass):
    for margin in (0, 70):
        blank = np.pad(np.full((100, 100, 3), glass), ((margin, 0), (0, margin), (0, 0)), constant_values=255)
        tissue = find_tissue(as_slide(blank))
        assert not tissue.mask.any() and not tissue.is_other_stain


def porous():
    """Dark tissue with many small gaps."""
    pixels = core(light=(200, 90, 160), dark=(70, 30, 100))
    pixels[CORE][np.random.default_rng(0).random((32, 54)).repeat(3, 0).repeat(3, 1)[:, :160] < 0.2] = 255
    return pixels


@pytest.mark.parametrize("glass", GLASSES)
def test_gaps_that_jpeg_makes_brighter_than_glass_do_not_hide_it(glass):
    np.testing.assert_allclose(find_tissue(as_slide(lit(porous(), glass), quality=75)).glass_color, glass, atol=3)


@pytest.mark.parametrize("glass", GLASSES)
def test_glass_is_found_where_white_fill_comes_up_to_most_of_the_tissue(glass):
    pixels = np.full((SIDE, SIDE, 3), 255.0)
    pixels[80:176, 32:208] = lit(porous(), glass)[80:176, 32:208]
    tissue = find_tissue(as_slide(pixels))
    np.testing.assert_array_equal(tissue.glass_color, glass)
    np.testing.assert_array_equal(tissue.mask, EXPECTED)


def test_uneven_lighting_of_pink_glass_is_not_tissue():
    pixels = lit(core(), (244, 220, 230))
    pixels[..., 1] *= np.linspace(1, 0.88, SIDE)
    np.testing.assert_array_equal(find_tissue(as_slide(pixels)).mask, EXPECTED)


@pytest.mark.parametrize("style", [{}, {"light": (244, 226, 238), "dark": (215, 195, 222)}])
def test_pale_tissue_and_secretions_are_not_glass_where_there_is_none(style):
    pixels = drawing.texture(160, 160, grain=1, **style)
    pixels[60:90, 60:90] = (244, 226, 238)
    tissue = find_tissue(as_slide(pixels))
    assert tissue.mask.all() and tissue.stain_table(None) is None


def test_lumens_show_the_glass_of_tissue_from_edge_to_edge():
    pixels = drawing.texture(150, 150, grain=1)
    pixels[60:80, 60:80] = 255
    assert find_tissue(as_slide(lit(pixels, (215, 222, 230)))).glass_color.tolist() == [215, 222, 230]


@pytest.mark.parametrize("ink", INKS)
@pytest.mark.parametrize("strength", [0.3, 1])
def test_streaky_ink_beside_tissue_changes_nothing(ink, strength):
    for glass, degrees, quality in (((255, 255, 255), 0, None), ((228, 237, 245), 5, 85)):
        clean = find_tissue(as_slide(lit(core(), glass), quality=quality))
        inked = lit(core() * stroke(INKS[ink], slice(15, 68), strength, degrees), glass)
        tissue = find_tissue(as_slide(inked, quality=quality))
        np.testing.assert_array_equal(tissue.mask, EXPECTED)
        np.testing.assert_allclose(tissue.glass_color, glass, atol=2)
        np.testing.assert_allclose(tissue.stain_density, clean.stain_density, atol=0.01)
        assert not tissue.is_other_stain


@pytest.mark.parametrize("grid", [(2, 2), (40, 40), (SIDE, SIDE)], ids=["even", "blotchy", "grainy"])
@pytest.mark.parametrize("ink", ["red", "violet"])
def test_ink_that_touches_tissue_or_lies_alone_is_not_tissue(ink, grid):
    pen = stroke(INKS[ink], slice(20, 80), grid=grid)
    np.testing.assert_array_equal(find_tissue(as_slide(core() * pen)).mask, EXPECTED)
    assert not find_tissue(as_slide(255 * pen)).mask.any()


@pytest.mark.parametrize("ink", INKS)
def test_tissue_under_a_stroke_or_a_blot_is_kept(ink):
    blotted = core()
    blotted[105:150, 100:145] *= np.divide(INKS[ink], 255) ** 0.7
    for pixels in (core() * stroke(INKS[ink], slice(48, 100), degrees=90), blotted):
        tissue = find_tissue(as_slide(pixels))
        np.testing.assert_array_equal(tissue.mask, EXPECTED)
        assert not tissue.is_other_stain


@pytest.mark.parametrize("light", [(235, 90, 160), (215, 55, 62)], ids=["eosin", "blood"])
def test_red_tissue_is_kept_beside_red_ink(light):
    pixels = core()
    pixels[80:176, 130:208] = drawing.texture(96, 78, grain=1, light=light, dark=(150, 25, 45))
    tissue = find_tissue(as_slide(pixels * stroke(INKS["red"], slice(10, 60))))
    np.testing.assert_array_equal(tissue.mask, EXPECTED)


def test_tissue_far_out_of_focus_is_not_ink():
    pixels = core()
    blurred = Image.fromarray(drawing.texture(96, 160, grain=2)).filter(ImageFilter.GaussianBlur(1.6))
    for columns in (slice(0, 80), slice(0, 160)):
        pixels[CORE][:, columns] = np.asarray(blurred)[:, columns]
        np.testing.assert_array_equal(find_tissue(as_slide(pixels)).mask, EXPECTED)


def test_jpeg_does_not_spread_tissue_onto_glass():
    pixels = np.roll(core(), (5, 7), (0, 1))
    clean, saved = (find_tissue(as_slide(pixels, quality=quality)).area_mm2 for quality in (None, 50))
    assert saved == pytest.approx(clean, rel=0.015)


def test_a_patch_has_its_glass_and_its_cells():
    pixels = np.full((150, 150, 3), 255.0)
    pixels[:, 64:] = drawing.texture(150, 86, grain=4)
    patch = as_slide(lit(pixels, (228, 237, 245)), mpp=2)
    tissue = find_patch_tissue(patch)
    assert tissue.mask.tolist() == [[False, True, True]] * 3
    assert np.abs(read_patch(patch, 2, None) - pixels).max() <= 2


def test_training_and_the_picture_get_white_glass(tmp_path):
    path = drawing.write_slide(tmp_path / "s.tif", lit(drawing.biopsy(), (250, 215, 230)).astype(np.uint8))
    stored = CellStore(tmp_path, 2, None, DataOptions()).load(Source(path, grade_group=0))
    with open_slide(path) as slide:
        tissue = find_tissue(slide)
        np.testing.assert_array_equal(stored.pixels, read_cells(slide, stored.cells, 2, tissue.stain_table(None)))
    assert (stored.pixels[0][:32, :32] == 255).all()
    assert np.asarray(Image.open(io.BytesIO(tissue_picture(tissue))))[:8, :8].min() >= 253


def test_real_tissue_is_found_alike_on_pink_glass_and_under_ink(data):
    for name in ("02.jpg", "08.jpg", "11.jpg"):
        field = np.asarray(Image.open(data / "tolkach_regions" / name).reduce(8))[:64, :64]
        assert find_tissue(as_slide(field)).mask.all()
        pixels = np.pad(field, ((96, 96), (96, 96), (0, 0)), constant_values=255)
        for ink in ("red", "blue"):
            tissue = find_tissue(as_slide(lit(pixels * stroke(INKS[ink], slice(80, 128)), (244, 215, 228))))
            np.testing.assert_array_equal(tissue.mask, np.pad(np.ones((4, 4), bool), 6))


def with_fragment():
    pixels = core()
    pixels[192:240, 64:128] = drawing.texture(48, 64, 1, grain=1)
    return pixels


@pytest.mark.parametrize("ink", INKS)
@pytest.mark.parametrize("opacity", [0.6, 0.9, 1])
@pytest.mark.parametrize("place", [np.s_[186:250, 50:140], np.s_[70:186, 112:160]], ids=["fragment", "across"])
def test_no_tissue_is_lost_under_ink_without_a_word(ink, opacity, place):
    clean, pixels = find_tissue(as_slide(with_fragment())), with_fragment()
    pixels[place] += opacity * (INKS[ink] - pixels[place])
    tissue = find_tissue(as_slide(pixels, quality=85))
    untold = clean.mask & ~tissue.mask
    untold[tuple(tissue.obscured_cells.T)] = False
    assert untold.sum() < 3 and not len(clean.obscured_cells)


def test_tissue_too_blurred_to_be_found_is_told():
    pixels, place = with_fragment(), np.s_[182:, :]
    pixels[place] = np.asarray(Image.fromarray(pixels.astype(np.uint8)).filter(ImageFilter.GaussianBlur(5)))[place]
    tissue = find_tissue(as_slide(pixels))
    assert not tissue.mask[12:].any() and [13, 5] in tissue.obscured_cells.tolist()


def test_grainy_ink_that_passes_for_tissue_is_told_and_a_faint_stroke_is_not():
    pen = stroke(INKS["violet"], slice(0, 48), grid=(SIDE, SIDE))
    grainy = find_tissue(as_slide(core(dark=(170, 90, 140)) * pen, quality=85))
    assert grainy.mask[1].all() and grainy.obscured_cells.tolist() == np.argwhere(grainy.mask & ~EXPECTED).tolist()
    assert not len(find_tissue(as_slide(core() * stroke(INKS["blue"], slice(0, 48), 0.4))).obscured_cells)

"""Files from which a reader could take only part of the tissue."""

import os

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gleason_jax.common.errors import DamagedSlideError, SlideError, UnsupportedSlideError
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import check_resolution, read_squares
from gleason_jax.slides.tissue import find_tissue
from tests import drawing
from tests.slide_files import (
    TILE,
    assert_shows,
    core,
    padded,
    page,
    page_of_tiles,
    seen,
    shrunk,
    tiles_of,
    write_dicom,
    write_pages,
)

CORE, OTHER = core(), core(700, 1000, seed=1)
BLACK = np.zeros((TILE, TILE, 3), np.uint8)
WHITE = np.full_like(BLACK, 255)
APERIO = {"description": "Aperio Image Library v12\n900x1100|MPP = 1"}


def downsamples(path, **sizes):
    with open_slide(path, **sizes) as slide:
        return [[level.downsample[0] for level in pyramid] for pyramid in slide.pyramids]


def assert_scenes(path, *scenes, **sizes):
    with open_slide(path, **sizes) as slide:
        corners = [np.multiply(base.origin_px, slide.mpp) for base, *_ in slide.pyramids]
    assert len(corners) == len(scenes)
    for corner, pixels in zip(corners, scenes, strict=True):
        assert_shows(path, pixels, corner, (1, 8), **sizes)


@given(
    st.sampled_from([(2, 4), (3, 9), (4, 16)]),
    st.sets(st.integers(0, 7), max_size=3),
    st.sets(st.integers(0, 2), max_size=2),
    st.sampled_from([None, BLACK]),
    st.sampled_from(["zlib", None]),
)
def test_a_gap_in_a_reduced_level_is_filled_from_below(tmp_path_factory, factors, lower, upper, gap, compression):
    levels = [
        page_of_tiles(shrunk(CORE, factor), dict.fromkeys(gaps, gap), subfiletype=1, compression=compression)
        for factor, gaps in zip(factors, (lower, upper), strict=True)
    ]
    path = write_pages(tmp_path_factory.mktemp("gaps") / "s.tif", page(CORE, 1, compression=compression), *levels)
    assert downsamples(path) == [[1, *factors]]
    assert_shows(path, CORE, scales=(4, 16))


@pytest.mark.parametrize("fill", [WHITE, WHITE - 15])
def test_a_blank_tile_in_a_reduced_level_is_filled_too(tmp_path, fill):
    reduced = page_of_tiles(shrunk(CORE, 4), {0: fill, 3: fill}, subfiletype=1)
    assert_shows(write_pages(tmp_path / "s.tif", page(CORE, 1), reduced), CORE)


def test_transparent_and_partly_black_reduced_tiles_are_filled_too(tmp_path):
    rgba, small = np.dstack([CORE, np.full(CORE.shape[:2], 255, np.uint8)]), shrunk(CORE, 4).copy()
    small[64:128, 64:128] = 0
    small = np.dstack([small, np.full(small.shape[:2], 255, np.uint8)])
    small[128:256, :128] = 0
    alpha = {"extrasamples": ["unassalpha"]}
    assert_shows(write_pages(tmp_path / "s.tif", page(rgba, 1, **alpha), page(small, subfiletype=1, **alpha)), CORE)


def test_what_aperio_made_from_a_dropped_tile_is_not_believed(tmp_path):
    spoiled = shrunk(CORE, 16).copy()
    spoiled[:32, 32:] = 250
    thumbnail = page(shrunk(CORE, 8), tile=None)
    levels = page_of_tiles(shrunk(CORE, 4), {1: None}), page(spoiled)
    assert_shows(write_pages(tmp_path / "s.svs", page(CORE, **APERIO), thumbnail, *levels), CORE)


@pytest.mark.parametrize("gap", [None, BLACK])
def test_an_area_that_was_never_scanned_is_not_searched_tile_by_tile(tmp_path, gap):
    pixels = np.pad(CORE[:1024, :512], ((0, 1024), (0, 1536), (0, 0)))
    levels = []
    for factor in (1, 4):
        small = shrunk(pixels, factor)
        gaps = {number: gap for number, tile in enumerate(tiles_of(small)) if not tile.any()}
        levels.append(page_of_tiles(small, gaps, factor, subfiletype=int(factor > 1)))
    decoded = []
    with open_slide(write_pages(tmp_path / "s.tif", *levels), on_tile=lambda: decoded.append(1)) as slide:
        assert (read_squares(slide, 4, np.zeros((1, 2), int), 512)[0, :, 128:] == 255).all()
    assert len(decoded) <= 2 * 16


@pytest.mark.parametrize("is_stated", [False, True])
@pytest.mark.parametrize("factors", [(2, 4, 8), (3, 9), (16,), (8,)])
def test_padded_tiff_levels_keep_their_scale(tmp_path, factors, is_stated):
    pixels = CORE[:1024, :896] if factors != (16,) else np.tile(CORE[:1024, :512], (1, 2, 1))
    levels = (page(padded(shrunk(pixels, f), 0), f if is_stated else None, subfiletype=1) for f in factors)
    path = write_pages(tmp_path / "s.tif", page(pixels, 1), *levels)
    assert downsamples(path) == [[1, *factors]]
    assert_shows(path, pixels)


@pytest.mark.parametrize("pad", [padded, np.asarray])
@pytest.mark.parametrize("factors", [(1, 4, 16), (1, 3, 9)])
def test_dicom_levels_keep_their_scale(tmp_path, factors, pad):
    for factor in factors:
        path = write_dicom(tmp_path / f"{factor}.dcm", pad(shrunk(CORE, factor)), factor)
    assert downsamples(path) == [list(factors)]
    assert_shows(path, CORE)


def test_a_frame_missing_from_a_reduced_dicom_level_is_filled(tmp_path):
    write_dicom(tmp_path / "0.dcm", CORE, 1)
    assert_shows(write_dicom(tmp_path / "1.dcm", shrunk(CORE, 4), 4, without=[1, 2]), CORE)


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.99])
def test_a_dicom_series_whose_level_0_is_cut_off_is_not_read_from_the_rest(tmp_path, kept):
    base, reduced = (write_dicom(tmp_path / f"{f}.dcm", shrunk(CORE, f), f) for f in (1, 2))
    os.truncate(base, int(kept * base.stat().st_size))
    with pytest.raises(DamagedSlideError):
        assert_shows(reduced, CORE)


def pyramid(pixels, factors, mpp=lambda factor: factor, **reduced):
    return [page(shrunk(pixels, f), mpp(f), **(reduced if f > 1 else {})) for f in (1, *factors)]


def ome(pixels, name, mpp=1, **options):
    sizes = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
    return page(pixels, metadata={"Name": name, **sizes}, **options)


TWIN, HALF = core(seed=2), core(550, 450, seed=3)
SCENES = {
    "plain": ("tif", [page(OTHER, 1), page(CORE, 1)], [OTHER, CORE]),
    "strips": ("tif", [page(CORE, 1, tile=None), page(OTHER, 1, tile=None, rowsperstrip=9)], [CORE, OTHER]),
    "one size": ("tif", [page(CORE, 1), page(TWIN, 1)], [CORE, TWIN]),
    "a level's size": ("tif", [page(CORE, 1), page(HALF, 1)], [CORE, HALF]),
    "tifffile's own": ("tif", [page(CORE, 1, metadata={}), page(OTHER, 1, metadata={})], [CORE, OTHER]),
    "pyramids": ("tif", pyramid(CORE, [4], subfiletype=1) + pyramid(OTHER, [2, 8], subfiletype=1), [CORE, OTHER]),
    "unmarked pyramids": ("tif", pyramid(CORE, [2, 4], lambda _: 1) + pyramid(OTHER, [4], lambda _: 1), [CORE, OTHER]),
    "levels last": (
        "tif",
        [page(CORE, 1), page(TWIN, 1), *(page(shrunk(pixels, 4), subfiletype=1) for pixels in (TWIN, CORE))],
        [CORE, TWIN],
    ),
    "ome": ("ome.tif", [ome(CORE, "a"), ome(TWIN, "b"), ome(OTHER, "c")], [CORE, TWIN, OTHER]),
    "ome pyramids": (
        "ome.tif",
        [p for s in (OTHER, CORE) for p in (ome(s, "scan", subifds=1), page(shrunk(s, 4), subfiletype=1))],
        [OTHER, CORE],
    ),
    "two objectives": ("ome.tif", [ome(HALF.repeat(2, 0).repeat(2, 1), "a", 0.5), ome(TWIN, "b")], [HALF, TWIN]),
    "ome levels as images": (
        "ome.tif",
        [ome(CORE, "#1"), ome(shrunk(CORE, 2), "#2"), ome(CORE[::4, ::4], "#3")],
        [CORE],
    ),
    "named pictures": ("ome.tif", [ome(OTHER, "label image"), ome(CORE, "a"), ome(HALF, "a.svs - macro")], [CORE]),
    "unnamed pictures": (
        "tif",
        [
            page(shrunk(CORE, 7), 1, tile=None),
            page(CORE, 1),
            page(OTHER),
            page(HALF[:500], 25),
            page(CORE[..., 0], 1, photometric="minisblack"),
        ],
        [CORE],
    ),
    "described pictures": ("tif", [page(CORE, 1), page(OTHER, 1, description="Label 1000x700")], [CORE]),
}


@pytest.mark.parametrize("kind", SCENES)
def test_each_scene_is_read_once_and_nothing_else_is(tmp_path, kind):
    suffix, pages, scenes = SCENES[kind]
    assert_scenes(write_pages(tmp_path / f"s.{suffix}", *pages), *scenes)


def test_scenes_are_pieces_of_one_slide(tmp_path):
    def area(*pages):
        with open_slide(write_pages(tmp_path / "s.tif", *pages), 1) as slide:
            return find_tissue(slide).area_mm2

    assert area(page(CORE), page(OTHER)) == pytest.approx(area(page(CORE)) + area(page(OTHER)), rel=0.01)


def test_many_scenes_fit_on_a_slide_without_touching(tmp_path):
    with open_slide(write_pages(tmp_path / "s.tif", *[page(HALF[:200, :100], 2)] * 40)) as slide:
        origins = np.array([level.origin_px for level in slide.levels])
    assert len(origins) == 40 and np.sort(np.abs(origins[:, None] - origins).max(-1))[:, 1].min() > 1500


def test_a_blank_unmarked_pyramid_is_one_scene(tmp_path):
    assert downsamples(write_pages(tmp_path / "s.tif", *pyramid(drawing.blank(1100, 900), [4]))) == [[1, 4]]


def test_a_scene_that_cannot_be_graded_fails_the_slide(tmp_path):
    coarse = write_pages(tmp_path / "coarse.tif", page(CORE, 1), page(OTHER, 4))
    with open_slide(coarse) as slide, pytest.raises(SlideError, match="has 4 µm/px"):
        check_resolution(slide, 2)
    with pytest.raises(UnsupportedSlideError, match=r"2 scenes.*only 1"):
        downsamples(write_pages(tmp_path / "unsized.tif", page(CORE, 1), page(np.tile(HALF[:64], (1, 5, 1)))))


@pytest.mark.parametrize("origin_mm", [0, 20])
def test_dicom_scenes(tmp_path, origin_mm):
    for factor in (1, 4):
        write_dicom(tmp_path / f"a{factor}.dcm", shrunk(CORE, factor), factor)
        path = write_dicom(
            tmp_path / f"b{factor}.dcm",
            shrunk(TWIN, factor),
            factor,
            origin_mm=origin_mm,
            FrameOfReferenceUID=f"1.2.{3 + origin_mm}",
        )
    assert_scenes(path, CORE, TWIN)


def test_a_dicom_level_with_an_origin_of_its_own_is_no_scene(tmp_path):
    write_dicom(tmp_path / "0.dcm", CORE, 1)
    assert downsamples(write_dicom(tmp_path / "1.dcm", shrunk(CORE, 2), 2, origin_mm=1)) == [[1, 2]]


def test_dicom_focal_planes_are_not_scenes(tmp_path):
    for z_um, pixels in ((-2, TWIN), (0, CORE), (2, TWIN)):
        path = write_dicom(tmp_path / f"{z_um}.dcm", pixels, 1, z_um=z_um)
    assert_scenes(path, CORE)


def test_a_file_that_changes_while_it_is_open_fails(slide):
    with pytest.raises(SlideError, match="changed"), open_slide(slide):
        drawing.write_slide(slide, drawing.blank(700, 1100))


@pytest.mark.parametrize("gap", [None, BLACK, WHITE])
@pytest.mark.parametrize("factors", [(2,), (4,), (3, 9), (8,)])
def test_tissue_that_only_a_reduced_level_shows_fails_the_slide(tmp_path, gap, factors):
    reduced = [page(shrunk(CORE, factor), subfiletype=1) for factor in factors]
    with pytest.raises(DamagedSlideError, match="missing at x 256, y 256"):
        seen(write_pages(tmp_path / "s.tif", page_of_tiles(CORE, {18: gap}, 1), *reduced))


def test_a_gap_through_the_finer_levels_fails_at_each_of_them(tmp_path):
    gaps = dict.fromkeys((18, 19, 26, 27))
    levels = page_of_tiles(shrunk(CORE, 2), {5: None}, subfiletype=1), page(shrunk(CORE, 8), subfiletype=1)
    path = write_pages(tmp_path / "s.tif", page_of_tiles(CORE, gaps, 1), *levels)
    write_dicom(tmp_path / "0.dcm", CORE, 1, without=list(gaps))
    for slide, mpp in ((path, 1), (path, 2), (write_dicom(tmp_path / "1.dcm", shrunk(CORE, 4), 4), 2)):
        with pytest.raises(DamagedSlideError, match="a reduced level shows tissue"):
            seen(slide, mpp)


@pytest.mark.parametrize("glass", [drawing.GLASS, (244, 210, 228)])
def test_glass_that_was_left_out_of_level_0_is_no_damage(tmp_path, glass):
    pixels = np.full((1024, 1024, 3), glass, np.uint8)
    pixels[128:896, 128:896] = drawing.texture(768, 768)
    gaps = {number: None for number, tile in enumerate(tiles_of(pixels)) if (tile == glass).all()}
    blurred = np.asarray(Image.fromarray(pixels).resize((256, 256), Image.Resampling.LANCZOS))
    reduced = page(imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(blurred, level=50)), subfiletype=1)
    shown = seen(write_pages(tmp_path / "s.tif", page_of_tiles(pixels, gaps, 1), reduced))
    np.testing.assert_array_equal(shown[128:896, 128:896], pixels[128:896, 128:896])

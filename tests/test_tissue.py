import numpy as np
import pytest
from PIL import Image, ImageDraw

from gleason_jax.common.errors import SlideError
from gleason_jax.slides import stain
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.synthetic import write_synthetic_biopsy
from gleason_jax.slides.tissue import find_tissue
from tests import drawing

EXPECTED = np.pad(np.ones((3, 5), bool), ((1, 2), (2, 2)))


@pytest.fixture
def tissue_of(tmp_path):
    def find(pixels):
        with open_slide(drawing.write_slide(tmp_path / "s.tif", np.asarray(pixels), compression="jpeg")) as slide:
            return find_tissue(slide)

    return find


@pytest.mark.parametrize(
    "style", [{}, {"light": (240, 224, 236), "dark": (215, 200, 225)}, {"light": (150, 40, 110), "dark": (50, 20, 80)}]
)
def test_normal_pale_and_dark_tissue_is_found(tissue_of, style):
    tissue = tissue_of(drawing.biopsy(**style))
    np.testing.assert_array_equal(tissue.mask, EXPECTED)
    assert tissue.area_mm2 == pytest.approx(0.384 * 0.640, rel=0.03)
    assert not tissue.is_other_stain


def test_tissue_from_edge_to_edge_and_a_small_fragment_are_found(tissue_of):
    assert tissue_of(drawing.texture(512, 640)).mask.all()
    rows, columns = np.indices((700, 1100))
    fragment = np.where(
        (np.hypot(rows - 300, columns - 500) < 150)[..., None], drawing.texture(700, 1100), drawing.blank(700, 1100)
    )
    assert tissue_of(fragment).area_mm2 == pytest.approx(np.pi * 0.15**2, rel=0.15)


@pytest.mark.parametrize("glass", [(255, 255, 255), (228, 228, 228), (241, 232, 240)])
def test_blank_glass_of_any_tint_has_no_tissue(tissue_of, glass):
    tissue = tissue_of(np.full((700, 1100, 3), glass, np.uint8))
    assert not tissue.mask.any() and not tissue.is_other_stain


@pytest.mark.parametrize(
    "ink", [(20, 20, 24), (30, 60, 170), (30, 130, 90), (210, 40, 45), (150, 150, 150), (110, 50, 160), (230, 80, 170)]
)
def test_ink_shadows_and_dust_are_not_tissue(tissue_of, ink):
    picture = Image.fromarray(drawing.biopsy())
    pen = ImageDraw.Draw(picture)
    pen.line([(60, 0), (110, 640), (1100, 660)], ink, width=130)
    pen.ellipse((1000, 40, 1040, 80), (170, 110, 170))
    tissue = tissue_of(picture)
    np.testing.assert_array_equal(tissue.mask, EXPECTED)
    assert not tissue.is_other_stain


@pytest.mark.parametrize("dark", [(130, 85, 50), (110, 125, 175)])
def test_immunohistochemistry_is_another_stain(tissue_of, dark):
    assert tissue_of(drawing.biopsy(light=(200, 205, 225), dark=dark, grain=30)).is_other_stain


def test_fluorescence_and_gray_stored_as_rgb_are_refused(tissue_of):
    for pixels in (
        drawing.texture(512, 512, light=(6, 9, 14), dark=(200, 10, 120)) // 2,
        drawing.biopsy()[..., [1, 1, 1]],
    ):
        with pytest.raises(SlideError, match="not a brightfield color"):
            tissue_of(pixels)


def test_the_synthetic_biopsy_has_the_area_asked_for(tmp_path):
    write_synthetic_biopsy(tmp_path / "s.tiff", area_mm2=1.5)
    with open_slide(tmp_path / "s.tiff") as slide:
        assert slide.mpp == (0.5, 0.5)
        assert find_tissue(slide).area_mm2 == pytest.approx(1.5, rel=0.06)


def test_normalization_removes_a_change_of_stain_strength(tmp_path):
    def cells(pixels, target):
        with open_slide(drawing.write_slide(tmp_path / "s.tif", pixels)) as slide:
            tissue = find_tissue(slide)
            return read_cells(slide, tissue.cells, 2, tissue.stain_table(target)).astype(int)

    faded = (drawing.GLASS * (drawing.biopsy() / drawing.GLASS) ** (0.8, 0.6, 0.7)).astype(np.uint8)
    assert np.abs(cells(faded, None) - cells(drawing.biopsy(), None)).mean() > 10
    assert np.abs(cells(faded, stain.TYPICAL_HE) - cells(drawing.biopsy(), stain.TYPICAL_HE)).mean() < 1.5


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 0, 0), (255, 0, 255)])
def test_one_flat_color_gives_a_sound_table(color):
    glass = np.full(3, 255)
    table = stain.normalization_table(
        stain.mean_density(np.full((9, 3), color, np.uint8), glass), glass, stain.TYPICAL_HE
    )
    assert (np.diff(table.astype(int)) >= 0).all() and (table[:, 255] == 255).all() and (table[:, 0] < 64).all()

"""A label or macro image that has no name and states the scan's pixel size."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from gleason_jax.common.errors import UnsupportedSlideError
from gleason_jax.slides.formats import open_slide
from tests import drawing
from tests.slide_files import core, page, write_pages

CORE = core(700, 650)


def label(paper, pen, side=600):
    picture = Image.new("RGB", (side, side), paper)
    text = "DOE, JANE\nS24-0412 A1\n1957-03-02"
    ImageDraw.Draw(picture).multiline_text((20, 30), text, pen, ImageFont.load_default(side // 7))
    return (np.asarray(picture) + np.random.default_rng(0).normal(0, 2, (side, side, 3))).clip(0, 255).astype(np.uint8)


def scenes(tmp_path, pixels, mpp=1, **storage):
    with open_slide(write_pages(tmp_path / "s.tif", page(pixels, mpp, **storage), page(CORE, mpp)), 1) as slide:
        return [base.size_px for base, *_ in slide.pyramids]


@pytest.mark.parametrize(
    ("paper", "storage"),
    [
        ((250, 250, 248), {"mpp": None}),
        ((240, 180, 205), {}),
        ((215, 190, 235), {"tile": None}),
        ((250, 240, 160), {"mpp": 0.25}),
    ],
    ids=str,
)
@pytest.mark.parametrize("pen", [(20, 20, 20), (30, 50, 160), (110, 40, 150), (200, 30, 60)], ids=str)
def test_a_label_is_no_scene(tmp_path, paper, pen, storage):
    assert scenes(tmp_path, label(paper, pen), **storage) == [(650, 700)]


def test_a_picture_of_both_label_and_tissue_is_left_out_or_refused(tmp_path):
    macro = np.concatenate([label((250, 250, 248), (20, 20, 20), 400), core(400, 500, seed=1)], axis=1)
    assert scenes(tmp_path, macro, tile=None) == [(650, 700)]
    with pytest.raises(UnsupportedSlideError, match="could be a label"):
        scenes(tmp_path, macro)


@pytest.mark.parametrize("storage", [{}, {"tile": None}], ids=str)
def test_a_small_scan_of_dark_tissue_is_a_scene(tmp_path, storage):
    assert len(scenes(tmp_path, drawing.texture(300, 300, dark=(40, 10, 70)), **storage)) == 2


def test_small_real_scans_are_scenes(tmp_path, data):
    for file in sorted((data / "tolkach_regions").glob("*.jpg")):
        fragment = np.pad(
            np.asarray(Image.open(file))[:300, :300], ((150, 150), (150, 150), (0, 0)), constant_values=245
        )
        assert len(scenes(tmp_path, fragment)) == 2

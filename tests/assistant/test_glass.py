"""Glass is not evidence."""

import csv
import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from gleason_jax import UsageError
from gleason_jax.assistant.without_glass import square_without_glass, tissue_pixels
from tests import drawing
from tests.command import rows, run

WHITE, BLUE, PINK, DIM = (255, 255, 255), (228, 237, 245), (245, 226, 236), (205, 205, 203)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return io.BytesIO(file.getvalue())


def on_glass(tissue, tint=WHITE, corner=(300, 200), side=768, degrees=0):
    (page := Image.new("RGB", (side, side), WHITE)).paste(Image.fromarray(tissue), corner)
    turned = page.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=WHITE)
    return (np.asarray(turned) * (np.array(tint) / 255)).round().astype(np.uint8)


def real_strips(data, label):
    """256 × 128 µm from squares of that label, in slides that the starter never saw."""
    with (data / "panda_unseen" / "patches.csv").open() as file:
        squares = [row for row in csv.DictReader(file) if row["label"] == label]
    for row in squares[:: len(squares) // 6]:
        x, y = int(row["x"]), int(row["y"])
        yield tifffile.imread(data / "panda_unseen" / row["slide"])[y + 64 : y + 192, x : x + 256]


@pytest.mark.parametrize("tint", [WHITE, BLUE, PINK, DIM])
def test_glass_around_a_strip_changes_nothing_and_shows_no_evidence(explainer, tint):
    strip = drawing.texture(128, 256, 4)
    alone = explainer.explain(png(strip), 1)
    found = explainer.explain(png(on_glass(strip, tint, (320, 192))), 1)
    assert found.logits == pytest.approx(alone.logits, abs=0.02)
    assert found.pixels[:100].min() >= 254
    assert np.count_nonzero(found.activations) == np.count_nonzero(found.activations[:, 6:10, 10:18]) == 2 * 4 * 8
    assert found.activations.mean((1, 2)) == pytest.approx(found.logits - [0.7, -0.7])


@pytest.mark.parametrize("label", ["GP3", "non-tumor"])
def test_real_strips_keep_their_call_on_glass(starter, data, label):
    strips = [strip for strip in real_strips(data, label) if starter.explain(png(strip), 1).probabilities[label] > 0.75]
    assert len(strips) >= 2
    for strip in strips:
        for placed in (on_glass(strip, BLUE), on_glass(strip, degrees=35)):
            assert starter.explain(png(placed), 1).call == label


def test_a_small_piece_in_much_glass_is_judged(explainer):
    assert explainer.explain(png(on_glass(drawing.texture(128, 128), side=1024)), 1).maps.shape == (2, 32, 32)


@pytest.mark.parametrize("tint", [WHITE, BLUE, PINK, DIM])
@pytest.mark.parametrize("ink", [None, (30, 60, 160), (200, 30, 60)])
def test_a_patch_of_only_glass_or_ink_says_so(explainer, tint, ink):
    page = Image.new("RGB", (512, 512), tint)
    if ink:
        ImageDraw.Draw(page).line((0, 100, 512, 300), ink, 150)
    with pytest.raises(UsageError, match=r"no stained tissue.*only glass"):
        explainer.explain(png(np.asarray(page)), 1)


def test_lumens_are_tissue_and_a_wide_gap_is_not():
    pixels = drawing.texture(512, 512)
    pixels[20:70, 20:70] = pixels[150:450, 150:450] = 255
    is_tissue = tissue_pixels(pixels, 2, np.ones((8, 8), bool))
    assert is_tissue[:140].all() and not is_tissue[160:440, 160:440].any()


@given(st.integers(0, 89), st.integers(70, 120))
def test_the_network_gets_no_glass_and_the_tissue_as_it_is(degrees, width):
    pixels = on_glass(drawing.texture(width, 150), corner=(50, 70), side=250, degrees=degrees)
    square = square_without_glass(pixels, tissue_pixels(pixels, 2, np.ones((4, 4), bool)), 2, 256)
    assert square.shape == (256, 256, 3) and square[..., 1].max() < 200
    assert np.array_equal(square[115:125, 115:125], pixels[115:125, 115:125])


def test_a_sliver_is_not_mirrored_into_glands():
    sliver = drawing.texture(40, 64)
    assert (square_without_glass(sliver, np.ones((40, 64), bool), 2, 64)[40:] == 255).all()


def test_predict_calls_a_case_by_its_one_tumor_patch(starter, data, tmp_path):
    def surest(label):
        return max(real_strips(data, label), key=lambda strip: starter.explain(png(strip), 1).probabilities[label])

    benign, glass = surest("non-tumor"), np.full((256, 256, 3), BLUE, np.uint8)
    for number, pixels in enumerate((benign, benign[::-1], on_glass(surest("GP3"), BLUE), glass)):
        (tmp_path / f"{number}.png").write_bytes(png(pixels).read())
    result = run("predict", tmp_path, "--mpp", 1, "--out", tmp_path / "out")
    (case,) = rows(tmp_path / "out", "cases")
    assert (case["call"], case["gleason_score"], case["grade_group"], case["failed"]) == ("GP3", "3+3", "1", "1")
    assert "only glass" in rows(tmp_path / "out", "patches")[3]["message"] and "3+3" in result.output

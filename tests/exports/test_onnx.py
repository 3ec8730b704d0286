import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import softmax

import gleason_jax
from benchmarks.peers import onnx_runtime_peer
from gleason_jax.exports import onnx_file, patches
from gleason_jax.exports.graph import Graph
from gleason_jax.exports.onnx_file import as_image, onnx_model
from gleason_jax.exports.preparation import prepare
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.models.folder import load_any_model, load_model, save_model
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.stain import TYPICAL_HE
from tests import drawing
from tests.assistant.conftest import classifier, small_imagenet  # noqa: F401
from tests.command import run
from tests.exports.models import teacher, xceptions
from tests.exports.scenes import MASK, as_graded, by_flax, scene

KINDS = {
    "ensemble": xceptions,
    "window": lambda: xceptions().with_settings(context="window"),
    "teacher": teacher,
    "gated teacher": lambda: teacher(gated=True),
}


def loaded(model):
    return onnx_runtime_peer(model.SerializeToString(), 1, 1).network


@pytest.fixture(scope="module")
def ensemble():
    return loaded(onnx_model(xceptions()))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_equals_flax_on_what_grade_would_give_it(kind, tmp_path):
    model, images = KINDS[kind](), np.stack([scene(), scene((255, 255, 255), seed=1)])
    onnx.checker.check_model(exported := onnx_model(model), full_check=True)
    found = loaded(exported)(images)
    assert found.shape == (2, *MASK.shape, 4)
    for image, probabilities in zip(images, found, strict=True):
        pixels = as_graded(drawing.write_slide(tmp_path / "s.tiff", image, 2), model.settings)
        expected = softmax(by_flax(model, pixels)[1], -1)
        assert expected.std(0).max() > 1e-3
        np.testing.assert_allclose(probabilities[MASK], expected, atol=2e-5)
        assert (probabilities[~MASK] == (1, 0, 0, 0)).all()


@given(st.integers(1, 200), st.integers(1, 200))
def test_any_size_is_filled_to_whole_cells_with_glass(ensemble, height, width):
    image = scene((255, 255, 255))[None, :height, :width]
    filled = np.pad(image, ((0, 0), (0, -height % 64), (0, -width % 64), (0, 0)), constant_values=255)
    np.testing.assert_array_equal(ensemble(image.copy()), ensemble(filled))


def prepared(image, stain_target=None):
    graph = Graph((1, *image.shape))
    found = prepare(as_image(graph.pixels), 64, stain_target, None)
    pixels, tissue = (
        loaded(graph.model(one, "out", ("n", "c", "h", "w")))(image[None]) for one in vars(found).values()
    )
    return pixels[0].transpose(1, 2, 0), tissue[0, 0] == 1


@pytest.mark.parametrize("glass", [(250, 250, 250), (245, 225, 235), (240, 235, 205), (215, 225, 240), (190, 190, 190)])
@pytest.mark.parametrize("target", [None, TYPICAL_HE])
def test_glass_tissue_and_stain_are_those_of_grade(glass, target, tmp_path):
    settings = xceptions().with_settings(stain_target=target).settings
    expected = as_graded(drawing.write_slide(tmp_path / "s.tiff", image := scene(glass), 2), settings)
    pixels, tissue = prepared(image, target)
    assert np.array_equal(tissue, MASK)
    assert np.abs(pixels - expected).max() <= bool(target)


def test_black_fill_specks_and_green_ink_are_not_tissue():
    image = np.full((256, 384, 3), 255, np.uint8)
    image[192:, :100], image[200:250, 200:250] = 0, (40, 150, 90)
    # The second may be the end of a larger piece.
    image[64:104, 64:104] = image[64:104, -40:] = drawing.texture(40, 40)
    pixels, tissue = prepared(image)
    assert np.argwhere(tissue).tolist() == [[1, 5]] and (pixels[192:, :100] == 255).all()


def test_a_slides_colors_serve_an_image_that_shows_no_glass(tmp_path):
    model, image = xceptions().with_settings(stain_target=TYPICAL_HE), scene((225, 230, 240))
    save_model(model, tmp_path / "model")
    slide, found = drawing.write_slide(tmp_path / "s.tiff", image, 2), {}
    for name, options in {"own": (), "slide": ("--colors-of", slide)}.items():
        result = run("export", tmp_path / "model", "--onnx", tmp_path / "m.onnx", *options)
        assert ("--colors-of" in result.output) == (name == "own")
        found[name] = loaded(onnx.load(tmp_path / "m.onnx"))(image[None, :128, :192].copy())
    expected = loaded(onnx_model(xceptions()))(as_graded(slide, model.settings)[None, :128, :192].copy())
    assert np.abs(found["slide"] - expected).max() < 1e-5 < np.abs(found["own"] - expected).max()


def test_a_classifier_equals_predict_on_patches_of_tissue(classifier, tmp_path):  # noqa: F811
    images = np.stack([drawing.texture(256, 256, 0, grain=5), drawing.texture(256, 256, 1, dark=(90, 30, 120))])
    network, explainer = loaded(onnx_model(load_any_model(classifier))), gleason_jax.Explainer(classifier)
    for image, found in zip(images, network(images), strict=True):
        Image.fromarray(image).save(tmp_path / "p.png")
        expected = list(explainer.explain(tmp_path / "p.png", mpp=1).probabilities.values())
        np.testing.assert_allclose(np.log(found), np.log(expected), atol=5e-3)
    assert network(images[:1, :100, :170].copy()).shape == (1, 2)


def test_a_classifier_is_shown_lumens_but_no_glass(classifier, monkeypatch):  # noqa: F811
    image, shown = np.full((512, 512, 3), 255, np.uint8), []
    image[:, :320] = drawing.texture(512, 320, grain=5)
    image[150:300, 80:230] = 255
    monkeypatch.setattr(patches, "densenet_logits", lambda _, pixels: shown.append(pixels) or pixels.block_mean(32))
    graph = Graph((1, *image.shape))
    patches.patch_probabilities(load_any_model(classifier), as_image(graph.pixels), graph.tensor([512, 512]), None)
    found = loaded(graph.model(shown[0].transpose(0, 2, 3, 1), "shown", (1, *image.shape)))(image[None])[0]
    assert np.array_equal(found[:, :300], image[:, :300]) and found[:, 300:, 1].max() < 200


def test_the_file_says_what_it_is_and_names_no_training_slide(tmp_path):
    result, starter = run("export", "starter", "--onnx", tmp_path / "new" / "m.onnx"), load_model()
    assert result.exit_code == 0 and starter.settings.notice in result.output and "CC BY-NC-SA" in result.output
    facts = {one.key: one.value for one in onnx.load(tmp_path / "new" / "m.onnx").metadata_props}
    assert (facts["model"], facts["licence"], facts["mpp"]) == (starter.label, "CC BY-NC-SA 4.0", "2.0")
    assert json.loads(facts["classes"]) == ["non-tumor", "GP3", "GP4", "GP5"]
    assert starter.settings.notice in facts["notice"] and "not a medical device" in facts["notice"]
    assert starter.settings.trained_on[0] not in str(facts)


def test_what_cannot_be_exported_is_named_and_nothing_is_lost(tmp_path, monkeypatch):
    save_model(xceptions().with_settings(trained=False), random := tmp_path / "random")
    blank, out = drawing.write_slide(tmp_path / "blank.tiff", drawing.blank(300, 300)), ("--onnx", tmp_path / "m.onnx")
    monkeypatch.setattr(onnx_file, "MAX_WEIGHTS", 1000)
    for arguments, message in {
        ("starter",): "Say what to write",
        (tmp_path, *out): "not a model folder",
        (random, *out): "random weights",
        ("starter", "--onnx", random / "model.json"): "is not an .onnx file",
        ("starter", *out, "--colors-of", blank): "no H&E-stained tissue",
        ("starter", *out): "holds 1,000 at most",
    }.items():
        result = run("export", *arguments)
        assert result.exit_code == 2 and message in result.output
    assert not (tmp_path / "m.onnx").exists() and load_model(random)


def test_onnx_runtime_reproduces_grade_on_the_real_biopsy(biopsy):
    expected, starter = gleason_jax.grade(biopsy).slides[0].probabilities, load_model()
    with open_slide(biopsy) as slide:
        image = read_squares(slide, 2, np.zeros((1, 2), int), 64 * len(expected))[:, :, : 64 * expected.shape[1]]
    found, mask = loaded(onnx_model(starter))(image.copy())[0], ~np.isnan(expected[..., 0])
    ours, theirs = (cell_classes(one[mask], starter.settings.thresholds) for one in (expected, found))
    assert np.abs(found - expected)[mask].max(1).mean() < 0.03 and (ours == theirs).mean() > 0.9
    assert ((ours > 0) & (theirs == 0)).sum() <= 2

import io
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from flax import nnx
from PIL import Image
from scipy.special import expit, softmax

from gleason_jax import Explainer, UsageError
from gleason_jax.assistant.explaining import Explanation
from gleason_jax.assistant.predicting import draw_maps
from gleason_jax.inference.folded_densenet import FoldedDenseNet
from gleason_jax.networks.densenet.module import DenseNet, imagenet_densenet
from gleason_jax.networks.xception.module import Xception
from tests import drawing
from tests.assistant.readers import picture
from tests.command import rows, run

apply = nnx.jit(lambda network, pixels: network(pixels))


def test_a_maps_mean_is_the_logit_less_the_bias(explainer):
    weights, pixels = explainer.model.weights, drawing.texture(256, 256, 3)
    network = DenseNet(weights)
    network.eval()
    expected = np.asarray(apply(network, pixels[None]))[..., 0]
    assert expected.std() > 0.02
    np.testing.assert_allclose(FoldedDenseNet(weights, "float32").logit_maps(pixels[None]), expected, atol=1e-4)
    found, logit = explainer.explain(io.BytesIO(picture(3)), mpp=1), expected.mean()
    assert found.activations.mean((1, 2)) == pytest.approx([logit - 0.7, 0.7 - logit], abs=0.03)
    assert found.activations.mean((1, 2)) == pytest.approx(found.logits - [0.7, -0.7], abs=1e-6)
    assert found.probabilities == pytest.approx({"HCC": expit(found.logits[0]), "CC": expit(-found.logits[0])})
    peaks = [p if found.activations[n].max() > 0 else 0 for n, p in enumerate(found.probabilities.values())]
    assert found.maps.max((1, 2)) == pytest.approx(peaks) and found.maps.min() == 0


def test_the_same_code_explains_the_starter(starter):
    found, maps = starter.explain(io.BytesIO(picture(3, (512, 512), grain=5)), mpp=1), []
    for weights in starter.model.members:
        network = Xception(starter.model.settings.architecture)
        network.load_weights(weights)
        network.eval()
        maps.append(np.asarray(apply(network, found.pixels[None]))[0] - weights["head.bias"])
    np.testing.assert_allclose(np.moveaxis(found.activations, 0, -1), np.mean(maps, 0), atol=0.15)
    assert list(found.probabilities.values()) == pytest.approx(softmax(found.logits)) and found.maps.shape == (4, 8, 8)


def test_a_patch_is_brought_to_the_models_pixel_size_and_padding_is_left_out(explainer):
    found = explainer.explain(io.BytesIO(picture(size=(500, 260), kind="JPEG")), mpp=0.5)
    assert found.pixels.shape == (130, 250, 3) and found.maps.shape == (2, 5, 8)


@pytest.mark.parametrize("corner", [np.s_[:37, :37], np.s_[-37:, -37:]])
def test_the_map_reaches_every_edge_of_a_patch_of_any_size(explainer, corner):
    pixels = np.full((75, 75, 3), 255, np.uint8)
    pixels[corner] = drawing.texture(37, 37, grain=3)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    found = explainer.explain(io.BytesIO(file.getvalue()), 1)
    has_evidence = np.asarray(Image.fromarray(found.activations[0] != 0).resize((75, 75), Image.Resampling.NEAREST))
    assert has_evidence[corner].all() and has_evidence.mean() < 0.5


def test_a_drawn_map_covers_its_whole_patch():
    found = Explanation({"A": 1, "B": 0}, np.zeros(2), np.ones((2, 2, 2)), np.full((75, 75, 3), 255, np.uint8))
    panel = np.asarray(draw_maps(found))[:384, 388:772]
    assert (panel == panel[0, 0]).all() and panel[0, 0, 0] < 100


@pytest.mark.parametrize(
    ("content", "mpp", "cause"),
    [
        (picture(), None, "states no pixel size"),
        (picture(), 2, "too coarse"),
        (picture(), 0.1, "must be 64 to 2,048 µm"),
        (picture(light=(250, 250, 250), dark=(240, 240, 240)), 1, "no stained tissue"),
        (picture()[:900], 1, "damaged"),
        (b"<svg onload=alert(1)>", 1, "neither PNG, JPEG, TIFF nor WebP"),
    ],
    ids=range(6),
)
def test_a_patch_that_cannot_be_judged_is_refused(explainer, content, mpp, cause):
    with pytest.raises(UsageError, match=cause):
        explainer.explain(io.BytesIO(content), mpp)


def test_predict_writes_patches_cases_and_maps(classifier, explainer, tmp_path):
    for name, content in {
        "a/1.png": picture(1),
        "a/2.png": picture(2),
        "a/3.png": b"broken",
        "a/4 copy.png": picture(1),
        "b/1.webp": picture(3, kind="WEBP"),
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    words = "predict", tmp_path / "a", tmp_path / "b", "--model", classifier, "--mpp", 1, "--out", tmp_path / "out"
    assert run(*words).exit_code == 1 and "not empty" in run(*words).output
    first, second = rows(tmp_path / "out", "cases")
    expected = np.mean([explainer.explain(tmp_path / "a" / f"{n}.png", 1).probabilities["HCC"] for n in (1, 2)])
    assert (float(first["p_HCC"]), first["failed"], second["patches"]) == (pytest.approx(expected), "1", "1")
    assert (
        len(list(tmp_path.glob("out/maps/*.jpg"))) == 4 and "damaged" in rows(tmp_path / "out", "patches")[2]["message"]
    )
    assert "counts once" in rows(tmp_path / "out", "patches")[3]["message"]


def test_predict_joins_the_spellings_of_a_case(classifier, tmp_path):
    cases = "Cäse 1", "ca\u0308se  1", "Cäse 2"
    for number in range(3):
        (tmp_path / f"{number}.png").write_bytes(picture(number))
    (table := tmp_path / "t.csv").write_text("patch,case\n0.png,{}\n1.png,{}\n2.png,{}".format(*cases), "utf-8")
    assert run("predict", table, "--model", classifier, "--mpp", 1, "--out", tmp_path / "out").exit_code == 0
    assert [(row["case"], row["patches"]) for row in rows(tmp_path / "out", "cases")] == [
        (cases[0], "2"),
        (cases[2], "1"),
    ]


def test_predict_refuses_another_stain(classifier, tmp_path):
    (tmp_path / "listed.png").write_bytes(picture())
    (tmp_path / "brown.png").write_bytes(picture(light=np.array((200, 160, 120)), dark=np.array((110, 70, 40))))
    (table := tmp_path / "t.csv").write_text("patch,stain\nlisted.png,p63\nbrown.png,")
    assert run("predict", table, "--model", classifier, "--mpp", 1, "--out", tmp_path / "out").exit_code == 1
    messages = [row["message"] for row in rows(tmp_path / "out", "patches")]
    assert messages == ["The patch's stain is p63, not H&E.", "The patch is not stained with H&E."]


def test_wrong_models_and_weights_are_named(classifier, slide, tmp_path):
    assert "is a patch classifier" in run("grade", slide, "--model", classifier, "--out", tmp_path / "out").output
    copy = shutil.copytree(classifier, tmp_path / "copy")
    weights = safetensors.numpy.load_file(copy / "member_1.safetensors")
    changes = {"trained": False, "checksums": None}
    (copy / "model.json").write_text(json.dumps(json.loads((copy / "model.json").read_text()) | changes))
    with pytest.raises(UsageError, match="random weights"):
        Explainer(copy)
    safetensors.numpy.save_file(
        {k: a for k, a in weights.items() if "block2_denselayer2" not in k}, copy / "member_1.safetensors"
    )
    with pytest.raises(UsageError, match="transition2_norm does not fit"):
        Explainer(copy)
    with pytest.raises(UsageError, match="not a DenseNet"):
        imagenet_densenet(str(copy / "member_1.safetensors"))

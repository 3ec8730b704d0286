import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from gleason_jax import Explainer
from gleason_jax.models.folder import load_any_model
from gleason_jax.training.classifier import selection
from gleason_jax.training.classifier.patches import PatchSampler, find_regions, with_class_labels
from gleason_jax.training.classifier.settings import PRESETS
from gleason_jax.training.data.source import DataOptions
from tests import drawing
from tests.command import run
from tests.training import lab

SETTINGS = {
    "patch_px": 64,
    "steps": 60,
    "scored_patches_per_slide": 6,
    "rates": [0.005, 0.03],
    "precision": "float32",
}
GRAIN = {"HCC": 3, "CC": 20}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Each slide has its own tumor within an outline, and the other class's look around it."""
    folder, lines = tmp_path_factory.mktemp("liver"), ["slide,annotation,diagnosis,case,split"]
    for number in range(14):
        own, other = ("HCC", "CC")[:: 1 if number % 2 else -1]
        pixels = drawing.texture(384, 512, number, GRAIN[other])
        pixels[64:320, 64:320] = drawing.texture(256, 256, (number, 1), GRAIN[own])
        drawing.write_slide(folder / f"{number}.tif", pixels, 2)
        outline = lab.feature(("Tumor", own, "")[number % 3], 64, 64, 320, 320)
        (folder / f"{number}.geojson").write_text(json.dumps(outline))
        lines.append(f"{number}.tif,{number}.geojson,{own.lower()},c{number},{'test' if number >= 10 else 'train'}")
    (folder / "slides.csv").write_text("\n".join(lines))
    (folder / "settings.json").write_text(json.dumps(SETTINGS))
    return folder / "slides.csv"


def test_one_command_selects_a_model_and_resumes(table, small_imagenet, tmp_path, monkeypatch):
    words = (
        "train-classifier",
        table,
        "--out",
        tmp_path,
        "--preset",
        "small",
        "--weights",
        small_imagenet,
        "--workers",
        0,
    )
    words += "--settings", table.with_name("settings.json"), "--candidates", 4
    # The accuracies are planted: four on the tuning cases, of which one is stopped, then two on the validation cases.
    real, scored, planted = selection._score, [], [0.6, 0.9, None, 0.7, 0.8, 0.5, 0.55, 1]

    def score(weights, regions, settings):
        scored.append(frozenset(region.image.source.case for region in regions))
        if len(scored) == 3:
            raise OSError("stopped")
        return real(weights, regions, settings) | {"accuracy": planted[len(scored) - 1]}

    monkeypatch.setattr(selection, "_score", score)
    assert run(*words).exit_code == 1
    result = run(*words)
    assert result.exit_code == 0 and "On 4 test cases" in result.output
    assert len(scored) == 4 + 1 + 2 + 1, "no finished candidate is redone"
    tuning, validation, test = dict.fromkeys(scored)
    assert len(tuning | validation | test) == 2 + 2 + 4
    facts = load_any_model(tmp_path).settings.provenance
    assert [one["name"] for one in facts["candidates"] if "validation" in one] == ["candidate2", "candidate4"]
    assert facts["chosen"] == "candidate4" and len({one["rate"] for one in facts["candidates"]}) == 4
    assert facts["test"]["auc"]["value"] > 0.95
    patches = [
        drawing.write_slide(tmp_path / f"{name}.tif", drawing.texture(64, 64, 99, grain), 2, (1,))
        for name, grain in GRAIN.items()
    ]
    assert [Explainer(tmp_path).explain(patch).call for patch in patches] == ["HCC", "CC"]


@pytest.mark.parametrize(
    ("weakness", "cause"),
    [({"auc": {"value": 0.52}}, "is 0.52, where guessing"), ({"recalls": {"HCC": 1, "CC": 0}}, "finds 0% of the CC")],
)
def test_a_model_that_guesses_is_saved_only_on_request(table, small_imagenet, tmp_path, monkeypatch, weakness, cause):
    scores = {"cases": 4, "accuracy": 0.5, "auc": {"value": 0.9}, "recalls": {"HCC": 0.5, "CC": 0.5}} | weakness
    monkeypatch.setattr(selection, "_score", lambda *_: scores | {"auc": scores["auc"] | {"low": 0, "high": 1}})
    words = "train-classifier", table, "--out", tmp_path, "--preset", "small", "--weights", small_imagenet
    words += "--settings", table.with_name("settings.json"), "--candidates", 1, "--steps", 1, "--workers", 0
    result = run(*words)
    assert result.exit_code == 1 and "--keep-weak" in result.output and not (tmp_path / "model.json").exists()
    assert run(*words, "--keep-weak").exit_code == 0 and cause in load_any_model(tmp_path).settings.notice


def test_patches_lie_within_the_outline_and_come_in_eight_orientations(table, tmp_path):
    images = lab.stored([table], tmp_path, labels=with_class_labels(DataOptions(), ("HCC", "CC")).labels)
    settings = PRESETS["small"].changed(SETTINGS | {"patches_per_slide": 1})
    sampler = PatchSampler(
        [region for image in images[:2] for region in find_regions(image, settings.classes)], settings, 0
    )
    drawn = list(map(sampler, range(200)))
    assert len({patch.pixels.tobytes() for patch in drawn}) == 2 * 8
    for pixels, is_hcc in drawn[:16]:
        quarters = np.abs(np.diff(pixels[..., 1].astype(int), axis=0, append=pixels[-1:, :, 1])).reshape(4, 16, 4, 16)
        assert ((quarters.mean((1, 3)) > 4) == is_hcc).all()


def test_a_slide_without_a_diagnosis_is_refused(table, small_imagenet, tmp_path):
    table.with_name("bad.csv").write_text(table.read_text().replace("geojson,hcc,c3", "geojson,HHC,c3"))
    result = run("train-classifier", table.with_name("bad.csv"), "--out", tmp_path, "--preset", "small")
    assert result.exit_code == 2 and "3.tif has the diagnosis 'HHC'" in result.output


def test_the_optimizer_is_the_papers():
    optimizer = selection.sgd(PRESETS["liver"].optimizer)
    start = optax.tree.set(optimizer.init(jnp.zeros(())), rate=jnp.float32(1e-4))
    _, updates = jax.lax.scan(lambda state, _: optimizer.update(jnp.ones(()), state)[::-1], start, length=40_001)
    np.testing.assert_allclose(
        -updates[np.array([0, 1, 19_999, 20_000, 40_000])], [1e-4, 1.9e-4, 1e-3, 1e-4, 1e-5], rtol=1e-4
    )

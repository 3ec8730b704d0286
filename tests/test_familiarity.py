"""The flag for tissue unlike the training data."""

from dataclasses import replace

import numpy as np
import pytest

from gleason_jax import UsageError, grade
from gleason_jax.grading.familiarity import FAMILIAR_SHARE, MIN_CELLS, Familiarity, fit_familiarity
from gleason_jax.inference.engine import Engine
from gleason_jax.models.folder import load_model, save_model
from gleason_jax.pipeline.heatmaps import map_slides
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.training import familiar_tissue
from gleason_jax.training.data.cell_store import CellStore
from gleason_jax.training.data.source import DataOptions, Source
from tests import drawing


def textures_of_cases(seed, cases, cells=100, channels=48):
    """Correlated channels, with a shift that all cells of a case share."""
    mixing = np.random.default_rng(0).normal(size=(channels, channels)) * 0.9 ** np.arange(channels)[:, None]
    generator = np.random.default_rng(seed)
    hidden = generator.normal(size=(cases, cells, channels)) + 0.3 * generator.normal(size=(cases, 1, channels))
    return (hidden @ mixing + 5).reshape(-1, channels).astype(np.float32), np.arange(cases).repeat(cells)


@pytest.mark.parametrize("seed", range(3))
def test_the_limit_holds_the_stated_share_of_new_cases_and_not_other_tissue(seed):
    reference, (new, _) = fit_familiarity(*textures_of_cases(seed, 20)), textures_of_cases(seed + 1000, 40)
    assert np.mean(reference.distances(new) <= 1) == pytest.approx(FAMILIAR_SHARE, abs=0.05)
    assert np.mean(reference.distances(new[:, ::-1]) > 1) > 0.9


def test_too_little_to_learn_from_gives_no_reference():
    assert fit_familiarity(*textures_of_cases(1, 4, cells=MIN_CELLS)) is None
    assert fit_familiarity(*textures_of_cases(1, 20, cells=10)) is None
    assert fit_familiarity(np.ones((1000, 8), np.float32), np.arange(1000)) is None


def test_few_or_dead_channels_still_give_a_finite_reference():
    textures, cases = textures_of_cases(1, 20, channels=8)
    textures[:, :3] = 0
    assert np.mean(fit_familiarity(textures, cases).distances(textures) <= 1) == pytest.approx(FAMILIAR_SHARE, abs=0.05)


def test_the_reference_is_stored_and_hashed_with_the_model(tmp_path):
    plain = replace(load_model(), familiarity=None)
    channels = plain.settings.architecture.texture_channels
    model = replace(plain, familiarity=fit_familiarity(*textures_of_cases(1, 20, channels=channels)))
    save_model(model, tmp_path)
    assert load_model(tmp_path).networks_hash == model.networks_hash != plain.networks_hash
    assert model.with_settings(thresholds={"non_tumor": 0.123}).networks_hash == model.networks_hash
    (tmp_path / "familiarity.safetensors").unlink()
    with pytest.raises(UsageError, match="familiarity"):
        load_model(tmp_path)
    with pytest.raises(ValueError, match="does not fit"):
        replace(plain, familiarity=Familiarity(np.zeros(3), np.ones((3, 2))))


def test_a_model_tells_the_tissue_it_was_given_from_other_tissue(tmp_path, monkeypatch):
    def slide(seed, grains):
        pixels = np.hstack([drawing.texture(768, 384, (seed, n), grain=grain) for n, grain in enumerate(grains)])
        return drawing.write_slide(
            tmp_path / f"{seed}.tiff", np.pad(pixels, ((128,) * 2, (128,) * 2, (0, 0)), constant_values=255), mpp=2
        )

    def unfamiliar_shares(model, *paths):
        return [one.quality.unfamiliar_share for one in map_slides(Engine(model), map(SlideRequest, paths))]

    plain, store = replace(load_model(), familiarity=None), CellStore(tmp_path / "cells", 2.0, None, DataOptions())
    images = [store.load(Source(slide(seed, (3, 3)), case=str(seed))) for seed in range(8)]
    # Under the images' 1,152 cells, so that they are sampled.
    monkeypatch.setattr(familiar_tissue, "_SAMPLE_CELLS", 1000)
    model = familiar_tissue.with_familiarity(plain, images)
    same, half, other = unfamiliar_shares(model, slide(10, (3, 3)), slide(11, (3, 9)), slide(12, (9, 9)))
    assert same < 0.25 and 0.4 < half < 0.7 and other > 0.9
    assert unfamiliar_shares(plain, tmp_path / "12.tiff") == [None]
    assert familiar_tissue.with_familiarity(model, images[:2]).familiarity is None


def flagged_slides(source, out):
    """Whether each graded slide gets the starter's flag. The pixel size is for those that state none."""
    graded = [result for result in grade([source], out, mpp=0.5).slides if result.status == "graded"]
    return ["unfamiliar_tissue" in result.flags for result in graded]


def test_the_starter_flags_skin_and_a_squamous_carcinoma(data, tmp_path):
    flagged = flagged_slides(data / "scanners", tmp_path)
    assert len(flagged) >= 4 and all(flagged)


@pytest.mark.parametrize(("name", "slides"), [("panda_unseen", 31), ("rings", 18)])
def test_the_starter_flags_at_most_a_tenth_of_prostate_slides(data, tmp_path, name, slides):
    flagged = flagged_slides(data / name / "slides.csv", tmp_path)
    assert len(flagged) == slides and sum(flagged) <= slides / 10

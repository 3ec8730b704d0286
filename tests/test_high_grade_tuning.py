"""The experiment that continues the starter's network toward high grades."""

import csv
from collections import Counter

import numpy as np
import pytest

from experiments.starter_high_grade import Tuning, blended, raised
from experiments.starter_sheets import PATTERNS, Drafter, Square
from gleason_jax.models.folder import load_model
from gleason_jax.slides.labels import Label


def test_patterns_are_given_only_to_training_tumor_that_had_none(data):
    def rows(table):
        return list(csv.DictReader(table.read_text().splitlines()))

    without = {
        f"{name}/{row['image']}"
        for name in ("tolkach_regions", "tolkach_tiles")
        for row in rows(data / name / "patches.csv")
        if row["label"] == "tumor"
    }
    assert {row["image"] for row in rows(PATTERNS)} <= without
    assert Counter(row["label"] for row in rows(PATTERNS)) == {"GP3": 90, "GP4": 105, "GP5": 20}


def test_a_target_moves_only_as_far_as_its_floor():
    random = np.random.default_rng(0)
    parent, stated, floor = random.dirichlet([1] * 3, 200), np.eye(3)[random.integers(3, size=200)], random.random(200)
    target, known = np.asarray(raised(parent, stated, floor)), (parent * stated).sum(1)
    assert target.sum(1) == pytest.approx(1, abs=1e-5)
    assert (target * stated).sum(1) == pytest.approx(np.maximum(known, floor), abs=1e-5)
    assert target[known >= floor] == pytest.approx(parent[known >= floor], abs=1e-6)


def test_each_point_of_a_sheet_has_the_label_of_its_pixels():
    squares = [
        Square(np.full((150, 200, 3), 10 * label, np.uint8), label, "radboud", label.name)
        for label in (Label.NON_TUMOR, Label.GP3, Label.GP5)
    ]
    drafter = Drafter(squares, seed=0)
    for draft in (drafter.draft() for _ in range(5)):
        assert np.array_equal(draft.pixels[..., 0], 10 * draft.labels.repeat(32, 0).repeat(32, 1))


def test_blending_goes_half_way_and_lifts_only_the_high_grades():
    model = load_model()
    (parent,) = model.members
    (result,) = blended(model, {**parent, "head.bias": parent["head.bias"] + 2}, Tuning()).members
    assert result["head.bias"] - parent["head.bias"] == pytest.approx([1, 1, 1.6, 1.6], abs=0.01)
    assert all(np.array_equal(result[name], parent[name]) for name in parent.keys() - {"head.bias"})

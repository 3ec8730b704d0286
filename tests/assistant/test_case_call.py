import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason_jax import predict_case
from gleason_jax.common.vocabulary import CLASSES


def patch(called):
    return {name: 0.85 if name == called else 0.05 for name in CLASSES}


@pytest.mark.parametrize("vote", [False, True])
@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("non-tumor non-tumor GP4", ("GP4", "4+4", 4)),
        ("non-tumor non-tumor", ("non-tumor", None, 0)),
        ("GP3 GP3 GP4 non-tumor non-tumor non-tumor", ("GP3", "3+4", 2)),
        ("GP3 GP4", ("GP4", "4+3", 3)),
        ("GP4 GP4 GP3 GP5", ("GP4", "4+5", 5)),
        ("GP4 " * 20 + "GP3", ("GP4", "4+4", 4)),
    ],
)
def test_a_gleason_case_is_called_by_its_tumor_patches(calls, expected, vote):
    case = predict_case(list(map(patch, calls.split())), vote)
    assert (case.call, case.gleason_score, case.grade_group) == expected


@given(st.integers(0, 2**32), st.integers(1, 12))
def test_a_gleason_case_agrees_with_itself_and_ignores_benign_patches(seed, count):
    patches = [dict(zip(CLASSES, p, strict=True)) for p in np.random.default_rng(seed).dirichlet([2, 1, 1, 1], count)]
    case, diluted = predict_case(patches), predict_case([*patches[::-1], *[patch("non-tumor")] * 30])
    assert case.call == max(case.probabilities, key=case.probabilities.get)
    assert sum(case.probabilities.values()) == pytest.approx(1)
    assert (case.call == "non-tumor") == (case.votes.keys() == {"non-tumor"}) == (case.gleason_score is None)
    assert case.gleason_score is None or case.call == f"GP{case.gleason_score[0]}"
    assert (diluted.call, diluted.gleason_score) == (case.call, case.gleason_score)


def test_a_case_of_two_classes_is_called_by_the_mean_or_by_vote():
    patches = [{"HCC": p, "CC": 1 - p} for p in (0.6, 0.6, 0.05)]
    assert (predict_case(patches).call, predict_case(patches, vote=True).call) == ("CC", "HCC")
    assert predict_case(patches).patches_disagree and not predict_case(patches[:2]).patches_disagree
    assert predict_case(patches[1:], vote=True).call is None and predict_case(patches).grade_group is None

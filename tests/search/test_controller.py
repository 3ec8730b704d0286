import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.xception.architecture import OPTIONS, Architecture
from gleason_jax.networks.xception.supernet import COLUMNS, as_table
from gleason_jax.search.controller import IS_OPTION, Controller
from gleason_jax.search.convergence import has_learned, judge_decisions
from gleason_jax.search.generated import GeneratedSheets
from gleason_jax.search.settings import PAPER, ControllerSettings
from gleason_jax.search.step import reward_of
from gleason_jax.search.target import best_within, logits_at_target, relative_costs
from gleason_jax.training.optimizers import build_optimizer


def learn(controller, reward, seed=0):
    def step(state, number):
        sample_key, noise_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), number))
        sample = controller.sample(state, sample_key)
        state = controller.update(state, sample, reward(sample, noise_key), number)
        return state, (state.logits, state.baseline, sample)

    return jax.lax.scan(step, controller.start(), jnp.arange(1, controller.steps + 1))[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_controller_finds_a_planted_optimum(seed):
    planted = Architecture.random(seed).kernels

    def reward(sample, key):
        return (sample * as_table(planted)).sum() / 13 + 0.1 * jax.random.normal(key)

    logits, _, samples = learn(Controller(PAPER.controller, PAPER.stage.steps), reward, seed)
    assert best_within(np.asarray(logits[-1]), None) == planted
    assert not logits[:12_500].any() and logits[12_500].any(), "frozen for a quarter of the steps"
    assert not np.asarray(samples)[:, ~IS_OPTION].any()


def test_the_baseline_is_corrected_for_its_start():
    _, baselines, _ = learn(Controller(ControllerSettings(), 5), lambda *_: jnp.array(-0.7))
    np.testing.assert_allclose(baselines, -0.7, rtol=1e-5)


def test_running_all_options_fades_out():
    controller, sample, keys = (
        Controller(ControllerSettings(), 400),
        as_table([3] * 13),
        jax.random.split(jax.random.key(0), 300),
    )
    shares = [jax.vmap(controller.warmed_up, (None, 0, None))(sample, keys, jnp.uint32(n)) for n in (1, 51, 101, 400)]
    np.testing.assert_allclose([(some[..., 0] < 1).mean() for some in shares], [1, 0.5, 0, 0], atol=0.03)
    np.testing.assert_allclose(shares[0][0, [0, 3]], [[1 / 3, 1 / 3, 1 / 3, 0], [1 / 4] * 4])


def test_the_rewards():
    assert reward_of(0.3, 1.5, None) == -0.3
    for cost in (0.5, 1.5):
        assert reward_of(-np.log(0.8), cost, PAPER.cost_weight) == pytest.approx(0.75)


def test_the_papers_rate_warms_up_and_follows_a_cosine():
    optimizer = build_optimizer(PAPER.stage.optimizer.changed({"momentum": 0}), PAPER.stage.steps)

    def step(state, _):
        update, state = optimizer.update(jnp.ones(()), state)
        return state, -update * np.sqrt(2)

    rates = jax.lax.scan(step, optimizer.init(jnp.zeros(())), length=50_000)[1]
    np.testing.assert_allclose(
        rates[np.array([0, 625, 1250, 25_625, 49_999])], [0, 2.1e-3, 4.2e-3, 2.1e-3, 0], atol=1e-7
    )


@given(st.integers(0, 10**6))
def test_the_winner_is_the_likeliest_network_of_the_right_speed(seed):
    generator = np.random.default_rng(seed)
    scores, costs = generator.normal(size=(13, 4)), np.zeros((13, 4))
    costs[:5] = generator.integers(0, 29, (5, 4)) * 0.016
    tables = [as_table([*first, *[3] * 8]) for first in itertools.product(*OPTIONS[:5])]
    fitting = [(table * scores)[:5].sum() for table in tables if abs((table * costs).sum() - 1) < 0.05]
    found, free = as_table(best_within(scores, costs)), best_within(scores, None)
    assert free == tuple(COLUMNS[n] for n in np.where(IS_OPTION, scores, -9).argmax(1))
    if len(fitting) > 1:
        assert (found * scores)[:5].sum() >= max(fitting) - 1e-9 and abs((found * costs).sum() - 1) <= 0.05 + 1e-6


def test_a_speed_out_of_reach_is_refused_with_the_range():
    with pytest.raises(UsageError, match="1,846 to 14,400 slides an hour"):
        relative_costs(np.array([[0.05, 0.1, 0.15, 0]] * 13), 30_000)


@pytest.mark.parametrize("target", [2500, 3600, 7000])
def test_a_taught_search_starts_at_the_targets_speed(target):
    costs = relative_costs(np.array([[0.05, 0.1, 0.15, 0]] * 13), target)
    chances = softmax(np.where(IS_OPTION, logits_at_target(costs), -np.inf), axis=1)
    assert (chances * costs).sum() == pytest.approx(1, abs=0.03) and chances[IS_OPTION].min() > 0.01


@pytest.mark.parametrize("is_taught", [False, True])
def test_noise_is_seldom_taken_for_learning_and_a_real_gain_is_found(is_taught):
    controller, planted = (
        Controller(ControllerSettings(rate=0.045), 300),
        as_table([7] * 13) * (np.arange(13) == 4)[:, None],
    )

    def searched(key, gain):
        def step(state, number):
            keys = jax.random.split(jax.random.fold_in(key, number), 5)
            samples = jax.vmap(controller.sample, (None, 0))(state, keys[:3])
            rewards = gain * (samples * planted).sum((1, 2)) + jax.random.normal(keys[3], (3,))
            if is_taught:
                # How hard the batch is drowns all else, unless the rivals are compared on it.
                return controller.update_among(state, samples, rewards + 50 * jax.random.normal(keys[4]), number), None
            return controller.update(state, samples[0], rewards[0], number), None

        return jax.lax.scan(step, controller.start(), jnp.arange(1, controller.steps + 1))[0].logits

    found = jax.vmap(searched)(jax.random.split(jax.random.key(0), 23), np.repeat([0.0, 2.0], [20, 3]))
    judged = [
        judge_decisions(Architecture(best_within(logits, None)), 0 * logits, logits, controller.drift)
        for logits in np.asarray(found)
    ]
    assert sum(map(has_learned, judged[:20])) <= 2
    assert all(decisions["middle2"]["state"] == "settled" for decisions in judged[20:])
    overruled = judge_decisions(Architecture(), 0 * found[-1], np.asarray(found[-1]), controller.drift)
    assert overruled["middle2"]["state"] == "overruled by the speed target" and has_learned(overruled)


def test_only_the_wide_task_needs_context():
    for spacing, telling in ((1, 128), (32, 4)):
        sheet = GeneratedSheets(spacing, 0)(0)
        assert (sheet.pixels[0, ::32].min(-1) < 235).sum() == telling
        assert np.bincount(sheet.labels.ravel()).tolist() == [sheet.labels.size // 4] * 4

from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax
from scipy.stats import chisquare

from aajax.search.methods.ppo.controller import Controller
from aajax.search.methods.ppo.learning import (
    PPO,
    PPOConfig,
    clipped_objective,
    pad_batch,
    ppo_update,
)
from aajax.search.space import SearchSpace
from tests.platforms import lowered_for

SPACE = SearchSpace()
CONTROLLER = Controller(SPACE.options)


@pytest.fixture(scope="module")
def params():
    return PPO(SPACE, PPOConfig(), seed=0).params


def test_weights_start_within_a_tenth(params):
    largest = max(np.abs(leaf).max() for leaf in jax.tree.leaves(params))
    assert 0.099 < largest <= 0.1


def test_thirty_softmaxes_with_each_choice_fed_back(params):
    """Against an LSTM written out in NumPy, with weights large enough for the feedback to show."""
    params = jax.tree.map(lambda leaf: 4 * np.asarray(leaf), params)
    rollout = CONTROLLER.apply(params, jax.random.key(1), method="sample")
    slot, fed_back = params["params"]["slot"], params["params"]["start"]
    cell, memory, output, expected = slot["OptimizedLSTMCell_0"], np.zeros(100), np.zeros(100), []
    for step, choice in enumerate(np.ravel(rollout.decisions)):
        i, f, g, o = (
            fed_back @ cell[f"i{n}"]["kernel"]
            + output @ cell[f"h{n}"]["kernel"]
            + cell[f"h{n}"]["bias"]
            for n in "ifgo"
        )
        memory = expit(f) * memory + expit(i) * np.tanh(g)
        output = expit(o) * np.tanh(memory)
        head = slot[f"Dense_{step % 3}"]
        assert len(head["bias"]) == (16, 10, 11)[step % 3]
        expected.append(log_softmax(output @ head["kernel"] + head["bias"])[choice])
        fed_back = slot[f"Embed_{step % 3}"]["embedding"][choice]
    assert len(expected) == 30
    assert_allclose(np.ravel(rollout.log_probabilities), expected, atol=1e-4)
    scored = CONTROLLER.apply(params, rollout.decisions, method="score")
    assert_allclose(np.ravel(scored.log_probabilities), expected, atol=1e-4)


def test_samples_follow_the_softmax(params):
    params = jax.tree.map(lambda leaf: 6 * leaf, params)
    keys = jax.random.split(jax.random.key(0), 4000)
    rollouts = jax.vmap(lambda key: CONTROLLER.apply(params, key, method="sample"))(keys)
    first, chance = np.asarray(rollouts.decisions[:, 0, 0]), np.zeros(16)
    chance[first] = np.exp(rollouts.log_probabilities[:, 0, 0])
    assert chisquare(np.bincount(first), 4000 * chance / chance.sum()).pvalue > 0.001


def test_decisions_and_tables_correspond():
    decisions = np.array([[4, 2, 7], [6, 9, 10]] * 5)
    assert SPACE.decode(decisions) == [[("Rotate", 0.7, 2), ("Invert", 1.0, 9)]] * 5
    table = SPACE.random(0, sub_policies=500)
    assert SPACE.decode(SPACE.encode(table)) == table
    assert [len(set(column)) for column in SPACE.encode(table).T] == [16, 10, 11]


@pytest.mark.parametrize(
    ("ratio", "advantage", "value", "slope"),
    [
        (1.1, 2.0, 2.2, 2),
        (1.5, 2.0, 2.4, 0),
        (0.5, 2.0, 1.0, 2),
        (0.5, -2.0, -1.6, 0),
        (1.5, -2.0, -3.0, -2),
    ],
)
def test_the_clip_stops_gains_and_never_hides_losses(ratio, advantage, value, slope):
    result = jax.value_and_grad(clipped_objective)(ratio, advantage, 0.2)
    assert_allclose(result, (value, slope), rtol=1e-6)


def test_the_baseline_is_a_moving_average_of_rewards():
    ppo = PPO(SPACE, PPOConfig(), seed=0)
    tables = [ppo.ask(seed) for seed in range(2)]
    ppo.tell(tables, [0.5, 0.5])
    assert ppo.baseline == pytest.approx(0.5)
    ppo.tell(tables, [1.0, 0.0])
    assert ppo.baseline == pytest.approx(0.95 * (0.95 * 0.5 + 0.05))


def test_with_equal_rewards_only_the_entropy_term_acts():
    ppo = PPO(SPACE, PPOConfig(entropy_weight=1.0), seed=0)
    ppo.params = jax.tree.map(lambda leaf: 6 * leaf, ppo.params)
    tables = [ppo.ask(seed) for seed in range(2)]

    def entropy():
        return CONTROLLER.apply(
            ppo.params, SPACE.encode(tables[0]), method="score"
        ).entropies.mean()

    before = entropy()
    ppo.tell(tables, [0.5, 0.5])
    assert entropy() > before


def invert_share(table):
    return np.mean([name == "Invert" for row in table for name, _, _ in row])


def closeness_to_strong_and_rare(table):
    return np.mean([(m / 9 + 1 - p) / 2 for row in table for _, p, m in row])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("reward", [invert_share, closeness_to_strong_and_rare])
def test_late_samples_beat_random_sampling(reward, seed):
    """Both rewards are 1 at their optimum. The controller sees them through noise."""
    ppo, noise = PPO(SPACE, PPOConfig(learning_rate=0.005), seed), np.random.default_rng(seed)
    for update in range(30):
        tables = [ppo.ask(1000 * seed + 8 * update + index) for index in range(8)]
        ppo.tell(tables, [reward(table) + noise.normal(0, 0.03) for table in tables])
    best_random = max(reward(SPACE.random(1000 * seed + index)) for index in range(240))
    assert np.mean([reward(table) for table in tables]) > best_random


def update_arguments(params):
    decisions = SPACE.encode(SPACE.random(0, sub_policies=40)).reshape(8, -1, 3)
    batch = pad_batch(decisions, np.linspace(-1, 1, 8))
    return PPOConfig(), params, optax.scale_by_adam().init(params), batch


@pytest.mark.parametrize(("platform", "scatters"), [("cuda", False), ("tpu", False), ("cpu", True)])
def test_only_a_cpu_updates_with_scatters(platform, scatters, params):
    """A GPU adds a scatter's values in any order, so a replay of the trials would differ."""
    traced = ppo_update.trace(CONTROLLER, *update_arguments(params))
    assert ("scatter" in traced.lower(lowering_platforms=(platform,)).as_text()) == scatters


@pytest.mark.integration
def test_an_accelerator_gets_the_gradient_of_a_cpu(params):
    def total(params):
        score = partial(CONTROLLER.apply, params, method="score")
        return jax.vmap(score)(update_arguments(params)[-1].decisions).log_probabilities.sum()

    expected = jax.grad(total)(params)
    with lowered_for("cuda"):
        assert "scatter" not in str(jax.make_jaxpr(jax.grad(total))(params))
        found = jax.grad(total)(params)
    jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-5), found, expected)

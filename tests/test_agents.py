import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from jaxpar import JaxparError
from jaxpar.agents import losses
from jaxpar.agents.ddpg import DDPG
from jaxpar.agents.networks import features
from jaxpar.agents.normalizer import Normalizer
from jaxpar.agents.td3 import TD3
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Transition
from tests.helpers import on_devices, shared_of, started
from tests.probes import Point, Treadmill

UNBOUNDED = jnp.array([-jnp.inf, jnp.inf])


def test_td_target_bootstraps_unless_terminated():
    reward, value = jnp.array([1.0, 1.0]), jnp.array([10.0, 10.0])
    target = losses.td_target(reward, jnp.array([False, True]), value, 0.5, UNBOUNDED)
    assert target.tolist() == [6, 1]


def test_td_target_stays_within_the_possible_returns():
    reward, value = jnp.array([-1.0, -1.0, -1.0]), jnp.array([-90.0, 8.0, -2.0])
    target = losses.td_target(reward, jnp.zeros(3, bool), value, 0.75, jnp.array([-1.0, -0.5]))
    assert target.tolist() == [-4, 0, -2.5]


def test_losses_against_numbers_on_paper():
    assert losses.critic_loss(jnp.array([[1.0, 2.0], [3.0, 0.0]]), jnp.array([1.0, 0.0])) == 2
    assert losses.actor_loss(jnp.array([1.0, 3.0]), jnp.array([[1.0, 0], [1, 0]]), 0.5) == -1.75


def test_a_goal_observation_gives_the_way_to_the_goal():
    obs = {OBSERVATION: np.ones((1, 2)), ACHIEVED: np.array([2]), DESIRED: np.array([7])}
    assert features(obs).tolist() == [5, 7, 1, 1]


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_merged_statistics_equal_numpys_on_the_joined_data(devices):
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(2, 40, 3)) + 100 + np.arange(40)[:, None])
    values[..., 2] = 7
    keep = rng.random((2, 40)) < 0.8

    def merge(normalizer, local):
        values, keep = local
        return normalizer.update(values[:, 0], keep[:, 0]).update(values[:, 1], keep[:, 1])

    merged = on_devices(merge, devices, Normalizer.create(3), (values.swapaxes(0, 1), keep.T))
    for device in range(devices):
        normalizer = jax.tree.map(lambda x, device=device: x[device], merged)
        assert normalizer.rows.tolist() == [0, keep.sum()]
        np.testing.assert_allclose(normalizer.mean, values[keep].mean(axis=0), rtol=1e-5)
        # The constant feature's mean may be off by one rounding, which is 5e-7.
        expected = values[keep].var(axis=0)
        np.testing.assert_allclose(normalizer.variance, expected, rtol=1e-4, atol=1e-12)
        assert normalizer(values[0])[:, 2].tolist() == [0] * 40


@pytest.mark.parametrize("limit", [2**31, 2**32, 2**40])
def test_the_normalizer_counts_every_row_past_the_limits_of_32_bits(limit):
    old = Normalizer(np.uint32(divmod(limit - 2, 2**32)), jnp.zeros(1), jnp.ones(1))
    rows = (np.full((5, 1), 1000, np.float32), np.ones(5, bool))
    new = on_devices(lambda normalizer, rows: normalizer.update(*rows), 1, old, rows)
    assert tuple(new.rows[0]) == divmod(limit + 3, 2**32)
    assert new.mean[0, 0] == pytest.approx(1000 * 5 / limit, rel=1e-4)


def values_by_step(trainer, steps):
    agent, state, *_ = shared_of(trainer)
    inputs = state.normalizer(np.arange(steps, dtype=np.float32)[:, None])
    return np.asarray(agent.values(state.critics.params, inputs, np.zeros((steps, 1))))


class Loop(Treadmill):
    """Its observation after the time limit is one that the critic has been trained on."""

    def step(self, state, action):
        state, outcome = super().step(state, action)
        return state, outcome._replace(obs=outcome.obs % self.horizon)


@pytest.mark.parametrize("name", ["ddpg", "td3"])
def test_a_time_limit_bootstraps(name, monkeypatch):
    monkeypatch.setattr("tests.probes.Treadmill", Loop)
    trainer = started("treadmill", agent={"name": name, "gamma": 0.98, "tau": 0.3, "lr": 0.01})
    trainer.train(400)
    np.testing.assert_allclose(values_by_step(trainer, 10), -50, atol=1.5)


def test_a_termination_does_not_bootstrap(monkeypatch):
    monkeypatch.setattr("tests.probes.Treadmill", lambda backend: Treadmill(ends_at=3))
    trainer = started("treadmill", agent={"gamma": 0.5, "tau": 0.3, "lr": 0.01})
    trainer.train(100)
    np.testing.assert_allclose(values_by_step(trainer, 3), [[-1.75, -1.5, -1]], atol=0.05)


def one_update(agent, state):
    ones = np.ones((4, 1), np.float32)
    batch = Transition(ones, ones, ones[:, 0], ones, *np.zeros((4, 4), bool))
    result = on_devices(lambda s, b: agent.update(s, b, jax.random.key(0)), 1, state, batch)
    return jax.tree.map(lambda x: x[0], result)


def test_td3_takes_the_smaller_target_and_delays_its_actor():
    agent = TD3(hidden=(), gamma=0.5)
    state = agent.init(jax.random.key(0), Treadmill())

    def constant(*values):
        return [{"Dense_0": {"kernel": jnp.zeros((2, 1)), "bias": jnp.array([v])}} for v in values]

    critics = state.critics._replace(params=constant(0.0, 0.0), target=constant(10.0, 4.0))
    first, metrics = one_update(agent, state._replace(critics=critics))
    assert metrics["critic_loss"] == (1 + 0.5 * 4) ** 2
    second, _ = one_update(agent, first)
    chex.assert_trees_all_equal(second.actor, first.actor)
    assert (first.actor.optimizer[0].count, second.critics.optimizer[0].count) == (1, 2)


def test_td3_smooths_with_bounded_noise():
    smoothed = TD3(target_noise=1.0).smooth(jnp.full(1000, 0.75), jax.random.key(0))
    assert (smoothed.min(), smoothed.max()) == (0.25, 1)


def test_exploration_is_correlated_spread_over_envs_and_in_the_tasks_units():
    env = Point()
    agent = DDPG(noise=0.1, noise_spread=0.5, noise_correlation=0.8, random_actions=0.0)
    state, obs = agent.init(jax.random.key(0), env), env.reset(jax.random.key(0))[1]

    def actions(agent, rank, first):
        def step(explorer, key):
            action, explorer, _ = agent.act(state, explorer, obs, first, key)
            return explorer, action[0]

        keys = jax.random.split(jax.random.key(1), 8000)
        return np.asarray(jax.lax.scan(step, agent.init_explorer(env, rank), keys)[1])

    def correlation(series):
        return np.corrcoef(series[1:], series[:-1])[0, 1]

    calm, wild = actions(agent, 0.0, False), actions(agent, 1.0, True)
    assert (calm.std(), wild.std()) == pytest.approx((0.1, 0.3), rel=0.08)
    assert (correlation(calm), correlation(wild)) == pytest.approx((0.8, 0), abs=0.04)
    uniform = actions(dataclasses.replace(agent, random_actions=1.0), 0.0, False)
    assert (uniform.min(), uniform.max()) == pytest.approx((-1, 3), abs=0.01)


def test_discrete_actions_are_refused():
    env = Treadmill()
    env.action_space = spaces.Discrete(2)
    with pytest.raises(JaxparError, match="TD3 needs a bounded vector of actions"):
        TD3().init(jax.random.key(0), env)

"""Auto-reset, divergence and evaluation."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpar.agents.ddpg import DDPG
from jaxpar.core.batch import EnvBatch
from jaxpar.core.types import DESIRED, Outcome
from jaxpar.engine import evaluation
from jaxpar.engine.seeds import stack_agents
from jaxpar.physics import Backend
from tests.probes import Faulty, Slider, Treadmill


def roll(env, count, steps):
    envs = EnvBatch(env)

    def step(worlds, _):
        after, step = envs.step(worlds, jnp.ones((count, 1)))
        return after, (worlds, step.transition)

    start = jax.jit(envs.reset)(jax.random.split(jax.random.PRNGKey(0), count))
    return jax.device_get(jax.lax.scan(step, start, length=steps)[1])


@pytest.mark.parametrize("physics", ["native", "mjx"])
def test_every_reset_is_new_and_leaves_nothing_behind(physics):
    env = Slider(Backend(physics))
    worlds, steps = roll(env, 6, 40)
    assert len(np.unique(steps.obs[DESIRED])) == 6 * 4
    np.testing.assert_array_equal(steps.next_obs[DESIRED], steps.obs[DESIRED])
    assert worlds.state[0].qacc_warmstart[9].any()
    fresh = jax.jit(EnvBatch(env).reset)(worlds.key[9])
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[10], worlds[:4]), fresh[:4], atol=1e-6)


def test_the_last_transition_holds_the_true_final_observation():
    _, steps = roll(Treadmill(), 1, 20)
    assert steps.obs.ravel().tolist() == [*range(10)] * 2
    assert steps.next_obs.ravel().tolist() == [*range(1, 11)] * 2
    assert np.flatnonzero(steps.truncated).tolist() == [9, 19]
    assert not steps.terminated.any()


def test_a_termination_is_not_a_truncation():
    _, steps = roll(Treadmill(ends_at=3), 1, 7)
    assert np.flatnonzero(steps.terminated).tolist() == [2, 5]
    assert steps.step.ravel().tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert not steps.truncated.any()


def test_a_nan_ends_its_own_episode_and_goes_no_further():
    worlds, steps = roll(Faulty(), 16, 5)
    faulty = worlds.state[1][0]
    assert 0 < faulty.sum() < 16
    np.testing.assert_array_equal(steps.diverged[3], faulty)
    np.testing.assert_array_equal(steps.step[4], np.where(faulty, 0, 4))
    assert not steps.terminated.any()
    chex.assert_tree_all_finite(steps)


class Uneven(Treadmill):
    """Episodes of 1 or 9 steps, which succeed at their first step only."""

    def reset(self, key):
        return (jnp.zeros(1), jnp.where(jax.random.bernoulli(key), 1, 9)), jnp.zeros(1)

    def step(self, state, action):
        count, length = state[0] + 1, state[1]
        metrics = {"success": count[0] == 1}
        return (count, length), Outcome(count, -1.0, count[0] == length, metrics=metrics)


@pytest.mark.parametrize(("devices", "at_once"), [(1, 1024), (4, 10)])
def test_evaluation_counts_each_episode_once_and_at_its_last_step(devices, at_once, monkeypatch):
    monkeypatch.setattr(EnvBatch, "max_evaluated", at_once)
    env, key = Uneven(), jax.random.PRNGKey(3)
    envs, agent = EnvBatch(env), DDPG(hidden=())
    params = jax.tree.map(lambda x: x[None], agent.policy_params(agent.init(key, env)))
    evaluator = evaluation.Evaluator(env, jax.devices()[:devices], 37)
    (scores,) = evaluator(stack_agents([agent]), params, key[None])
    keys = jax.vmap(lambda n: jax.random.fold_in(key, n))(jnp.arange(37))
    lengths = np.asarray(envs.reset(keys).state[1])
    assert scores == pytest.approx(
        {
            "eval/return": -np.mean(lengths),
            "eval/length": np.mean(lengths),
            "eval/success": np.mean(lengths == 1),
            "eval/diverged": 0,
        }
    )

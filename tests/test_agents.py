import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from jaxpar import JaxparError
from jaxpar.agents.actions import Bounds
from jaxpar.agents.actor_critic import Explorer
from jaxpar.agents.ars import ARS
from jaxpar.agents.base import Agent
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.ddpg import DDPG
from jaxpar.agents.dqn import DQN
from jaxpar.agents.normalizer import Normalizer
from jaxpar.agents.ppo import PPO
from jaxpar.agents.preprocessor import ObsPreprocessor
from jaxpar.agents.schedule import Schedule
from jaxpar.agents.td3 import TD3
from jaxpar.agents.tqc import TQC
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Sample, Transition
from jaxpar.engine.metrics import means
from tests.helpers import on_devices, shared_of, slow, small_config, started
from tests.probes import Nested, Point, Treadmill


def test_a_goal_observation_gives_the_way_to_the_goal():
    obs = {OBSERVATION: np.ones((1, 2)), ACHIEVED: np.array([4]), DESIRED: np.array([3])}
    space = spaces.Dict({name: spaces.Box(0, 9, part.shape) for name, part in obs.items()})
    assert ObsPreprocessor.create(space, obs)(obs).tolist() == [-1, 3, 1, 1]


def test_categories_are_one_hot_and_only_critics_see_their_own_parts():
    env = Nested()
    codec = SpaceCodec.create(DDPG(), env, Bounds)
    obs = env.reset(jax.random.key(0))[1]
    obs[2].update(cue=np.array(6), secret=np.array([3.0, 4.0]))
    (inputs,) = codec.inputs(jax.tree.map(lambda x: x[None], obs))
    assert inputs[110:].tolist() == [*(0, 1), *(0, 1, 0, 0, 0, 1), *(0, 1, 0), *(3, 4)]
    assert codec.visible(inputs).tolist() == inputs[:-2].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"critic_only": ("2/secrets",)}, "Did you mean '2/secret'"),
        ({"critic_only": ("0", "1", "2")}, "nothing to see"),
        ({"observation_space": spaces.Text(3), "critic_only": ()}, "must be arrays"),
        ({"action_space": spaces.Discrete(2)}, "TD3 needs a bounded vector of actions"),
    ],
)
def test_a_task_that_an_agent_cannot_work_with_is_refused(change, message):
    env = Nested()
    vars(env).update(change)
    with pytest.raises(JaxparError, match=message):
        TD3().init(jax.random.key(0), env)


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
        assert normalizer(values[0] + 1e-3)[0, 2] == pytest.approx(0)


@pytest.mark.parametrize("limit", [2**31, 2**32, 2**40])
def test_the_normalizer_counts_every_row_past_the_limits_of_32_bits(limit):
    old = Normalizer(np.uint32(divmod(limit - 2, 2**32)), jnp.zeros(1), jnp.ones(1), 0.0)
    rows = (np.full((5, 1), 1000, np.float32), np.ones(5, bool))
    new = on_devices(lambda normalizer, rows: normalizer.update(*rows), 1, old, rows)
    assert tuple(new.rows[0]) == divmod(limit + 3, 2**32)
    assert new.mean[0, 0] == pytest.approx(1000 * 5 / limit, rel=1e-4)


def values_by_step(trainer, steps):
    agent, state, *_ = shared_of(trainer)
    obs = np.arange(steps, dtype=np.float32)[:, None]
    actions = {PPO: [None], DQN: [np.zeros(steps, int), np.ones(steps, int)]}
    return np.array([agent.value(state, obs, a) for a in actions.get(type(agent), [0 * obs])])


def on_treadmill(env, name, gamma, **settings):
    # Normalised, a reward that never varies would leave nothing to learn.
    agent = {"name": name, "gamma": gamma, "lr": 0.01, "normalize_rewards": env.ends_at < np.inf}
    agent |= {} if name == "ppo" else {"tau": 0.3}
    if name in ("sac", "tqc", "fastsac"):  # Entropy would add to the values.
        agent |= {"temperature": 1e-9, "actor_every": 10**6}
    return started(env, agent=agent, **settings)


class Loop(Treadmill):
    """Its observation after the time limit is one that the critic has been trained on."""

    def step(self, state, action):
        state, outcome = super().step(state, action)
        return state, outcome._replace(obs=outcome.obs % self.horizon)


WITH_CRITICS = pytest.mark.parametrize(
    ("name", "n_step"),
    [("ddpg", 1), ("sac", 1), ("dqn", 2), ("ppo", 1)]
    + [slow(name, 3) for name in ("td3", "tqc", "fastsac")],
)


@WITH_CRITICS
def test_a_time_limit_bootstraps(name, n_step):
    env = Loop(choices=name == "dqn")
    trainer = on_treadmill(env, name, 0.98, replay={"n_step": n_step})
    trainer.train(400)
    np.testing.assert_allclose(values_by_step(trainer, 10), -50, atol=1.5)


@WITH_CRITICS
def test_a_termination_does_not_bootstrap(name, n_step):
    env = Treadmill(ends_at=3, choices=name == "dqn")
    trainer = on_treadmill(env, name, 0.5, replay={"n_step": n_step})
    trainer.train(100)
    np.testing.assert_allclose(
        values_by_step(trainer, 3) - np.array([-1.75, -1.5, -1]), 0, atol=0.05
    )


def one_update(agent, state, **changes):
    state = state._replace(rewards=state.rewards._replace(range=jnp.array([-99.0, 99])))
    ones = np.ones((4, 1), np.float32)
    batch = Sample(ones, ones, ones, np.ones(4, int), ones, np.zeros(4, bool))._replace(**changes)
    result = on_devices(lambda s, b: agent.update(s, b, jax.random.key(0)), 1, state, batch)
    return jax.tree.map(lambda x: x[0], result)


def test_td3_takes_the_smaller_target_and_delays_its_actor():
    agent = TD3(hidden=(), gamma=0.5, normalize_rewards=False)
    state = agent.init(jax.random.key(0), Treadmill())

    def constant(*values):
        return [{"Dense_0": {"kernel": jnp.zeros((2, 1)), "bias": jnp.array([v])}} for v in values]

    critics = state.critics._replace(params=constant(0.0, 0.0), target=constant(10.0, 4.0))
    first, metrics = one_update(agent, state._replace(critics=critics))
    assert metrics["critic_loss"] == (1 + 0.5 * 4) ** 2
    second, _ = one_update(agent, first)
    chex.assert_trees_all_equal(second.actor, first.actor)
    assert (first.actor.opt_state[0].count, second.critics.opt_state[0].count) == (1, 2)


@pytest.mark.parametrize(("shown", "pull"), [(0.5, 8 * 2 * 0.5 * 3 / 4), (-0.5, 0)])
def test_the_actor_is_pulled_to_a_demonstration_only_if_the_critic_prefers_it(shown, pull):
    agent = DDPG(hidden=(), cloning=8.0, normalize_rewards=False)
    state = agent.init(jax.random.key(0), Treadmill())
    value_is_action = [{"Dense_0": {"kernel": jnp.array([[0.0], [1.0]]), "bias": jnp.zeros(1)}}]
    state = state._replace(critics=state.critics._replace(params=value_is_action))
    zeros, demonstrated = np.zeros((4, 1), np.float32), np.arange(4) > 0
    state, _ = one_update(agent, state, obs=zeros, action=zeros + shown, demonstrated=demonstrated)
    gradient = 10 * state.actor.opt_state[0].mu["Dense_0"]["bias"]
    np.testing.assert_allclose(gradient, -1 - pull, rtol=1e-5)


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
        return np.asarray(jax.lax.scan(step, Explorer(jnp.zeros(1), rank), keys)[1])

    def correlation(series):
        return np.corrcoef(series[1:], series[:-1])[0, 1]

    calm, wild = actions(agent, 0.0, False), actions(agent, 1.0, True)
    assert (calm.std(), wild.std()) == pytest.approx((0.1, 0.3), rel=0.08)
    assert (correlation(calm), correlation(wild)) == pytest.approx((0.8, 0), abs=0.04)
    uniform = actions(dataclasses.replace(agent, random_actions=1.0), 0.0, False)
    assert (uniform.min(), uniform.max()) == pytest.approx((-1, 3), abs=0.01)


def test_tqc_drops_the_highest_quantiles_of_all_critics_together():
    outputs = jnp.array([[[1.0, 8.0, 9.0]], [[2.0, 3.0, 4.0]]])
    assert TQC(quantiles=3, dropped=1).pessimistic(outputs).tolist() == [[1], [2], [3], [4]]


def test_ppo_starts_each_iteration_at_a_ratio_of_one():
    trainer = started("point", agent={"name": "ppo"}, batch_size=80, replay_ratio=1)
    assert means(*trainer.train(3))["learn/kl"] == pytest.approx(0, abs=1e-9)


def test_a_schedule_stops_at_its_end():
    steps = Transition(*[np.zeros((4, 10), bool)] * 8)

    def passes(schedule, steps):
        return [(schedule := schedule.after(steps)).share_of(100) for _ in range(3)]

    values = on_devices(passes, 2, Schedule.create(), steps)
    np.testing.assert_allclose(values, [[0.4] * 2, [0.8] * 2, [1.0] * 2])
    length = small_config(
        "cartpole", agent={"name": "dqn", "anneal_steps": 2**33}
    ).agent.anneal_steps
    assert Schedule(np.uint32([1, 0])).share_of(length) == 0.5


def test_ars_scores_whole_episodes_less_the_survival_bonus():
    done, flags = np.array([[0, 1, 0, 1, 0], [0] * 5], bool), np.zeros((2, 5), bool)
    reward = np.float32([[1, 2, 3, 4, 50], [1, 1, 1, 1, 2]])
    rollout = Transition(reward[..., None], None, reward, None, done, flags, flags, None)
    agent = ARS(survival_bonus=1.0)
    state = agent.init(jax.random.key(0), Treadmill())
    assert on_devices(agent.observe, 2, state, rollout)[1].score.ravel().tolist() == [3, 1]


@pytest.mark.slow
def test_ars_ranks_across_devices_so_their_number_changes_nothing():
    def learned(devices):
        trainer = started("point", agent={"name": "ars", "noise": 0.5}, devices=devices)
        trainer.train(3)
        return shared_of(trainer).learner.actor.params

    chex.assert_trees_all_close(learned(1), learned(4), atol=1e-5)


@pytest.mark.parametrize("name", ["ppo", "ars"])
def test_diverged_steps_do_not_reach_an_on_policy_agent(name):
    trainer = started("faulty", agent={"name": name})
    assert means(*trainer.train(3))["train/diverged"] > 0
    chex.assert_tree_all_finite(trainer.learner_states())


def test_an_agent_with_no_settings_can_use_a_codec():
    class Bare(Agent):
        pass

    Bare.__abstractmethods__ = frozenset()
    assert SpaceCodec.create(Bare(), Point(), Bounds).public.normalizer.min_std == 0

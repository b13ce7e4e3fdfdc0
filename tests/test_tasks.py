"""The tasks other than Fetch, step by step against their references."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy.stats import ks_2samp

import jaxpar
from jaxpar.envs import TASKS
from jaxpar.envs.reference import make_reference
from tests.helpers import slow


@functools.cache
def twins(task, physics="native"):
    env = jaxpar.make(task, physics)
    return env, jax.jit(env.reset), jax.jit(env.step), make_reference(TASKS[task].reference)


def random_actions(reference, count):
    reference.action_space.seed(0)
    return [reference.action_space.sample() for _ in range(count)]


@pytest.mark.parametrize("task", ["cartpole", "pendulum", "halfcheetah", "humanoid", "hand-reach"])
def test_spaces_time_limits_and_starts_are_the_references(task):
    env, *_, reference = twins(task)
    assert (env.action_space, env.horizon) == (
        reference.action_space,
        reference.spec.max_episode_steps,
    )
    ours = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 2000))[1]
    theirs = jax.tree.map(
        lambda *x: np.stack(x), *(reference.reset(seed=n)[0] for n in range(2000))
    )
    for mine, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert mine.shape == other.shape
        for columns in zip(np.float64(mine).T, other.T, strict=True):
            apart = np.abs(np.subtract(*np.sort(columns))).max()
            assert apart < 1e-5 or ks_2samp(*np.round(columns, 4)).statistic < 0.07


@pytest.mark.parametrize("task", ["cartpole", "pendulum"])
def test_classic_tasks_follow_the_reference(task):
    _, reset, step, reference = twins(task)
    ends, over = 0, True
    for count, action in enumerate(random_actions(reference, 500)):
        if over:
            state = reset(jax.random.key(count))[0]
            reference.reset()
        reference.unwrapped.state = np.float64(state)
        obs, reward, terminated, truncated, _ = reference.step(action)
        state, outcome = step(state, action)
        np.testing.assert_allclose(outcome.obs, obs, atol=1e-5)
        assert (outcome.reward, outcome.terminated) == (pytest.approx(reward, abs=1e-5), terminated)
        ends += (over := terminated or truncated)
    assert ends > 1


def place(reference, physics):
    env = reference.unwrapped
    env.data.qacc_warmstart[:] = physics.qacc_warmstart
    env.set_state(np.float64(physics.qpos), np.float64(physics.qvel))


@pytest.mark.parametrize("physics", ["native", slow("mjx")])
def test_halfcheetah_follows_the_reference(physics):
    _, reset, step, reference = twins("halfcheetah", physics)
    state, errors = reset(jax.random.key(0))[0], []
    reference.reset()
    for action in random_actions(reference, 300):
        place(reference, state)
        obs, reward, terminated, *_ = reference.step(action)
        state, outcome = step(state, action)
        assert outcome.terminated == terminated
        errors.append(np.abs([*(outcome.obs - obs), outcome.reward - reward]).max())
    assert np.quantile(errors, 0.99) < 1e-3


HUMANOID_PARTS = {"qpos": 22, "qvel": 45, "cinert": 175, "cvel": 253, "qfrc": 270, "cfrc_ext": 348}


@pytest.mark.parametrize("physics", ["native", slow("mjx")])
def test_humanoid_follows_the_reference_through_its_falls(physics):
    _, reset, step, reference = twins("humanoid", physics)
    ours, theirs, terminated = [], [], True
    for count, action in enumerate(random_actions(reference, 400)):
        if terminated:
            state = reset(jax.random.key(count))[0]
            reference.reset()
        place(reference, state.physics)
        obs, reward, terminated, *_ = reference.step(action)
        state, outcome = step(state, action)
        assert outcome.terminated == terminated
        ours.append([*np.array(outcome.obs), outcome.reward])
        theirs.append([*obs, reward])
    names, edges = [*HUMANOID_PARTS, "reward"], list(HUMANOID_PARTS.values())
    for name, mine, other in zip(
        names, *(np.split(np.array(x), edges, 1) for x in (ours, theirs)), strict=True
    ):
        error = np.abs(mine - other).mean() / np.abs(other).mean()
        print(name, error)
        assert error < (0.05 if name == "cfrc_ext" else 0.01), name


@pytest.mark.parametrize("physics", ["native", slow("mjx")])
def test_the_hand_follows_the_reference_for_whole_episodes(physics):
    _, reset, step, reference = twins("hand-reach", physics)
    errors = []
    for episode, held in enumerate([1, 1, 5, 5, 25, 25]):
        state, obs = reset(jax.random.key(episode))
        reference.reset()
        reference.unwrapped.goal = np.float64(obs["desired_goal"])
        actions = np.random.default_rng(episode).uniform(-1, 1, (50 // held, 20))
        for action in np.float32(np.repeat(actions, held, axis=0)):
            obs, reward, *_ = reference.step(action)
            state, outcome = step(state, action)
            assert outcome.reward == reward
            np.testing.assert_array_equal(
                outcome.obs["achieved_goal"], outcome.obs["observation"][48:]
            )
            errors.append(np.abs(outcome.obs["observation"] - obs["observation"]))
    angles, speeds, tips = np.split(np.array(errors), [24, 48], axis=1)
    print(angles.mean(), speeds.mean(), np.quantile(np.linalg.norm(tips, axis=1), [0.5, 0.95, 1]))
    assert angles.mean() < 0.01
    assert speeds.mean() < 0.1
    assert np.median(np.linalg.norm(tips, axis=1)) < 0.003


@pytest.mark.parametrize("task", ["hand-reach", "hand-reach-dense"])
def test_the_hands_rewards_are_the_references(task):
    env, *_, reference = twins(task)
    achieved, goals = np.random.default_rng(0).normal(0, 0.0018, (2, 200, 15))
    verdict = jax.vmap(env.judge)(achieved, goals, None)
    np.testing.assert_allclose(
        verdict.reward, reference.unwrapped.compute_reward(achieved, goals, {}), atol=1e-6
    )
    np.testing.assert_array_equal(verdict.success, reference.unwrapped._is_success(achieved, goals))
    assert 0.2 < verdict.success.mean() < 0.8


@pytest.mark.parametrize("physics", ["native", slow("mjx")])
def test_the_puck_stops_where_the_references_does(physics):
    _, reset, step, reference = twins("fetch-slide", physics)
    env, still = reference.unwrapped, np.zeros(4, np.float32)
    for velocity in [(0.2, 0), (0.5, 0), (0.8, 0), (1.1, 0), (0.6, 0.3), (0.4, -0.4)]:
        state = reset(jax.random.key(0))[0]
        start = np.array([1.15, 0.75])
        moving = state.physics._replace(
            qpos=state.physics.qpos.at[-7:-5].set(start),
            qvel=state.physics.qvel.at[-6:-4].set(np.array(velocity)),
        )
        state = state._replace(physics=moving)
        env.reset(seed=0)
        puck = env.data.joint("object0:joint")
        puck.qpos[:2], puck.qvel[:2] = start, velocity
        mujoco.mj_forward(env.model, env.data)
        for _ in range(50):
            (state, outcome), theirs = step(state, still), env.step(still)[0]["achieved_goal"]
        miss, travel = (
            np.linalg.norm(outcome.obs["achieved_goal"] - theirs),
            np.linalg.norm(theirs[:2] - start),
        )
        print(velocity, travel, miss)
        assert miss < 0.002 + 0.03 * travel


def test_bitflip_flips_one_bit_and_ends_at_the_goal():
    env = jaxpar.make("bitflip")
    state, obs = env.reset(jax.random.key(0))
    wrong = np.flatnonzero(obs["achieved_goal"] != obs["desired_goal"])
    assert (env.horizon, env.action_space.n) == (30, 30)
    for left, bit in reversed(list(enumerate(wrong))):
        state, outcome = env.step(state, jnp.array(bit))
        assert np.sum(outcome.obs["observation"] != obs["desired_goal"]) == left
        assert (outcome.reward, outcome.terminated) == ((-1, False) if left else (0, True))
        assert env.observation_space.contains(jax.device_get(outcome.obs))

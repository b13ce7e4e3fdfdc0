"""Replay and relabelling, on rollouts whose every value says where it came from."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxpar import JaxparError
from jaxpar.core.batch import EnvBatch
from jaxpar.core.env import GoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Transition, Verdict
from jaxpar.replay import Minibatches, ReplayBuffer, ReplaySettings, Sequences
from tests.probes import Point

HORIZON, ROLLOUT, ENVS, SLOTS = 5, 4, 3, 17
DRAWS = 6000


class Tagged(GoalEnv):
    """Goals are (env, episode, t). It is only ever judged."""

    horizon, reset, step = HORIZON, None, None

    def judge(self, achieved, goal, info):
        success = (achieved == goal).all()
        return Verdict(success - 1.0, success, success)


def tagged_rollouts(episodes, steps):
    """`episodes[env]` repeats; a negative length is an episode whose last step diverges."""
    rows = []
    for env, lengths in enumerate(episodes):
        row = [
            (env, episode, t, t + 1 == abs(length), t + 1 == -length)
            for episode, length in enumerate(lengths * steps)
            for t in range(abs(length))
        ]
        rows.append(row[:steps])
    rows = np.array(rows)
    tag, done, diverged = np.float32(rows[..., :3]), rows[..., 3] > 0, rows[..., 4] > 0

    def obs(tag):
        return {OBSERVATION: tag, ACHIEVED: tag, DESIRED: np.full_like(tag, -1)}

    return Transition(
        obs(tag),
        action=tag,
        reward=np.full(done.shape, -1, np.float32),
        next_obs=obs(tag + np.float32([0, 0, 1])),
        terminated=np.zeros_like(done),
        truncated=done & ~diverged,
        diverged=diverged,
        step=np.int32(rows[..., 2]),
    )


@functools.cache
def compiled(env, envs, slots, **settings):
    buffer = ReplayBuffer(ReplaySettings(capacity=envs * slots, **settings), env, envs, ROLLOUT)
    draw = jax.jit(lambda state: buffer.batches(state, jax.random.key(0), 2, DRAWS // 2))
    return buffer.init, jax.jit(buffer.add), draw


def draw(history, env=Tagged(), slots=SLOTS, moves_so_far=0, **settings):  # noqa: B008
    settings = {"her_share": 1.0, "moved_share": 0.0, **settings}
    envs, steps = history.step.shape
    init, add, batches = compiled(env, envs, slots, **settings)
    state = init(history)
    if moves_so_far:
        counts = state.sampler
        state = state._replace(sampler=counts._replace(total=counts.total + moves_so_far))
    for start in range(0, steps, ROLLOUT):
        state = add(state, jax.tree.map(lambda x, at=start: x[:, at : at + ROLLOUT], history))
    return jax.tree.map(np.concatenate, jax.device_get(batches(state)))


def frequencies(values):
    kinds, counts = np.unique(values, return_counts=True)
    return dict(zip(kinds.tolist(), counts / len(values), strict=True))


@pytest.mark.parametrize(
    ("her", "allowed"),
    [
        ("future", lambda t: range(t + 1, 6)),
        ("final", lambda t: [5]),
        ("episode", lambda t: range(1, 6)),
    ],
)
def test_goals_are_uniform_over_what_the_strategy_allows(her, allowed):
    batch = draw(tagged_rollouts([[5]] * ENVS, 12), her=her)
    for t in range(5):
        expected = dict.fromkeys(allowed(t), 1 / len(allowed(t)))
        seen = frequencies(batch.obs[DESIRED][batch.action[:, 2] == t, 2])
        assert seen == pytest.approx(expected, abs=0.045)


def test_one_step_episodes_get_their_own_outcome():
    batch = draw(tagged_rollouts([[1]] * ENVS, 8))
    np.testing.assert_array_equal(batch.obs[DESIRED], batch.next_obs[ACHIEVED])


def test_her_share_is_the_share_relabelled():
    batch = draw(tagged_rollouts([[5]] * ENVS, 12), her_share=0.8)
    assert np.mean(batch.obs[DESIRED][:, 0] >= 0) == pytest.approx(0.8, abs=0.02)
    np.testing.assert_array_equal(batch.obs[DESIRED], batch.next_obs[DESIRED])


episode_lengths = st.lists(st.integers(-HORIZON, HORIZON).filter(bool), max_size=5)


@given(
    episodes=st.lists(episode_lengths.map(lambda rest: [2, *rest]), min_size=ENVS, max_size=ENVS),
    rollouts=st.integers(1, 3 * SLOTS // ROLLOUT + 3),
    her=st.sampled_from(["future", "episode", "off"]),
)
def test_draws_match_a_plain_model_through_wraps_and_divergence(episodes, rollouts, her):
    history = tagged_rollouts(episodes, rollouts * ROLLOUT)
    steps, pairs = set(), set()
    for env in range(ENVS):
        tags = [tuple(tag) for tag in history.action[env][~history.diverged[env]]]
        finished = set(history.action[env][history.done[env], 1])
        if her == "off":
            steps |= set(tags[-SLOTS:])
            continue
        for tag in tags[-(SLOTS - HORIZON + 1) :]:
            if tag[1] in finished:
                steps.add(tag)
                sources = [o for o in tags if o[1] == tag[1] and (her == "episode" or o >= tag)]
                pairs |= {(tag, (*source[:2], source[2] + 1)) for source in sources}

    batch = draw(history, her=her)
    drawn = [tuple(tag) for tag in batch.action]
    assert set(drawn) == steps
    if her == "off":
        assert (batch.obs[DESIRED] == -1).all()
    else:
        assert set(zip(drawn, map(tuple, batch.obs[DESIRED]), strict=True)) == pairs


@given(
    episodes=st.lists(episode_lengths.map(lambda rest: [2, *rest]), min_size=ENVS, max_size=ENVS),
    rollouts=st.integers(1, 3 * SLOTS // ROLLOUT + 3),
    her=st.sampled_from(["episode", "off"]),
)
def test_n_step_samples_stop_at_the_new_goal_or_the_episodes_end(episodes, rollouts, her):
    history = tagged_rollouts(episodes, rollouts * ROLLOUT)
    stored = {tuple(tag) for tag in history.action[~history.diverged]}
    batch = draw(history, her=her, n_step=3)
    for row in np.unique(np.hstack([batch.action, batch.obs[DESIRED]]), return_index=True, axis=0)[
        1
    ]:
        (env, episode, t), goal, rewards = batch.action[row], tuple(batch.obs[DESIRED][row]), []
        while len(rewards) < 3 and 0 not in rewards and (env, episode, t) in stored:
            t += 1
            rewards.append(0 if (env, episode, t) == goal else -1)
        assert batch.rewards[row].tolist() == rewards + [0] * (3 - len(rewards))
        assert (batch.span[row], batch.terminated[row]) == (len(rewards), 0 in rewards)
        assert tuple(batch.next_obs[OBSERVATION][row]) == (env, episode, t)
        assert tuple(batch.next_obs[DESIRED][row]) == goal


@pytest.mark.parametrize("any_here", [True, False])
def test_demonstrations_make_their_share_of_a_batch_where_a_device_has_any(any_here):
    settings = ReplaySettings(capacity=ENVS * SLOTS, demo_share=0.25, demo_capacity=30)
    buffer = ReplayBuffer(settings, Tagged(), ENVS, ROLLOUT, demonstrated=True)
    own = tagged_rollouts([[5]] * ENVS, 5)

    def batches():
        state = buffer.add(buffer.init(own), own)
        if any_here:
            state = buffer.add_demonstrations(state, own._replace(action=own.action + 100))
        return buffer.batches(state, jax.random.key(0), 1, DRAWS)

    batch = jax.jit(batches)()
    np.testing.assert_array_equal(batch.demonstrated, batch.action[..., 0] >= 100)
    assert batch.demonstrated.mean() == pytest.approx(0.25 * any_here, abs=0.02)


def test_minibatches_make_whole_shuffled_passes():
    replay = Minibatches(ReplaySettings(), Point(), 3, 4)
    rows = replay.batches(jnp.arange(12).reshape(3, 4), jax.random.key(0), 5, 6).ravel()
    assert sorted(rows[:12].tolist()) == sorted(rows[12:24].tolist()) == [*range(12)]
    assert rows[:12].tolist() != rows[12:24].tolist()


def test_sequences_are_whole_rollouts_of_single_envs():
    steps = jnp.arange(24).reshape(6, 4)
    batches = Sequences(ReplaySettings(), Point(), 6, 4).batches(steps, jax.random.key(0), 3, 2)
    assert sorted(batches.reshape(6, 4).tolist()) == steps.tolist()


def test_each_update_gets_a_new_batch():
    first, second = np.split(draw(tagged_rollouts([[5]] * ENVS, 12)).action, 2)
    assert np.mean((first == second).all(axis=1)) < 0.1


@pytest.fixture(scope="module")
def point_history():
    envs = EnvBatch(Point())
    actions = jax.random.uniform(jax.random.key(1), (40, 32, 1), minval=-1, maxval=3)
    worlds = envs.reset(jax.random.split(jax.random.key(0), 32))
    _, steps = jax.lax.scan(envs.step, worlds, actions)
    return jax.device_get(jax.tree.map(lambda x: x.swapaxes(0, 1), steps.transition))


def originals(history, batch):
    """The stored transitions that `batch` was made from, found by their unique actions."""
    flat = jax.tree.map(np.concatenate, history)
    order = np.argsort(flat.action[:, 0])
    rows = order[np.searchsorted(flat.action[order, 0], batch.action[:, 0])]
    return jax.tree.map(lambda x: x[rows], flat)


def test_the_original_goal_gives_the_envs_own_reward(point_history):
    batch = draw(point_history, Point(), 60, her_share=0.0)
    stored = originals(point_history, batch)
    np.testing.assert_allclose(batch.rewards[:, 0], stored.reward, rtol=1e-6)
    np.testing.assert_array_equal(batch.terminated, stored.terminated)


def test_reward_and_termination_are_recomputed_in_both_directions(point_history):
    batch = draw(point_history, Point(), 60, her="episode")
    stored = originals(point_history, batch)
    miss = (batch.next_obs[ACHIEVED] - batch.obs[DESIRED])[:, 0]
    reward = np.where(np.abs(miss) < 0.1, 0, np.where(miss > 0, -2, -1))
    np.testing.assert_allclose(
        batch.rewards[:, 0], reward - 0.01 * batch.action[:, 0] ** 2, atol=1e-6
    )
    np.testing.assert_array_equal(batch.terminated, np.abs(miss) < 0.1)
    assert (batch.terminated & ~stored.terminated).any()
    assert (~batch.terminated & stored.terminated).any()


class Shelf(Tagged):
    def judge(self, achieved, goal, info):
        success = jnp.linalg.norm(achieved - goal) < 0.05
        return Verdict(success - 1.0, jnp.array(False), success)


SHELF = Shelf()


def shelf_history(paths):
    """An episode for each path of the achieved goal, with goals at 1."""
    history = tagged_rollouts([[5]] * len(paths), 8)
    paths = np.pad(np.float32(paths), [(0, 0), (0, 3)], mode="edge")[..., None]
    paths[:, 6:] = paths[:, 5:6]
    paths_before = paths[:, :-1].copy()
    paths_before[:, 5:] = 0
    return history._replace(
        obs={ACHIEVED: paths_before, DESIRED: np.ones_like(paths_before)},
        next_obs={ACHIEVED: paths[:, 1:], DESIRED: np.ones_like(paths_before)},
    )


STILL, JITTER = [0] * 6, [0, 0.001, 0, 0.001, 0, 0]
NUDGED, CARRIED, FALLEN = [0, 0, 0, 0.3, 0.3, 0.3], [0, 0, 0, 0.3, 0.6, 0.9], [0, 0, -1, -2, -3, -3]


def test_sampling_favours_steps_that_lead_up_to_a_move_among_the_goals():
    history = shelf_history([STILL, JITTER, NUDGED, CARRIED, FALLEN])
    batch = draw(history, SHELF, moved_share=0.8)
    expected = {0: 0.04, 1: 0.04, 2: 0.04 + 0.2, 3: 0.04 + 0.6, 4: 0.04}
    assert frequencies(batch.action[:, 0]) == pytest.approx(expected, abs=0.02)
    assert np.mean(batch.action[batch.action[:, 0] == 2, 2] > 2) < 0.1


def test_moves_far_from_the_starts_can_count_for_more():
    history = shelf_history([[0, 0.02, 0.02, 0.02, 0.02, 0.02], NUDGED, STILL, STILL, FALLEN])
    for far_weight, expected in {1: {0: 0.5, 1: 0.5}, 4: {0: 0.2, 1: 0.8}}.items():
        batch = draw(history, SHELF, moved_share=1.0, far_weight=far_weight)
        assert frequencies(batch.action[:, 0]) == pytest.approx(expected, abs=0.02)


def test_weights_that_would_overflow_the_count_of_moves_are_refused():
    with pytest.raises(JaxparError, match="far_weight must be below"):
        ReplayBuffer(ReplaySettings(capacity=2**28, far_weight=8), Point(), 64, 50).check_sizes()


@pytest.mark.parametrize(("paths", "share"), [([STILL] * 5, 0.8), ([STILL] * 4 + [CARRIED], 0.0)])
def test_sampling_is_uniform_when_nothing_moved_or_the_rule_is_off(paths, share):
    batch = draw(shelf_history(paths), SHELF, moved_share=share)
    assert frequencies(batch.action[:, 0]) == pytest.approx(dict.fromkeys(range(5), 0.2), abs=0.02)


@given(
    episodes=st.lists(episode_lengths.map(lambda rest: [2, *rest]), min_size=ENVS, max_size=ENVS),
    rollouts=st.integers(1, 3 * SLOTS // ROLLOUT + 3),
    seed=st.integers(0, 1000),
)
def test_lead_ups_match_a_plain_model_through_wraps_and_overflow(episodes, rollouts, seed):
    history = tagged_rollouts(episodes, rollouts * ROLLOUT)
    moves = np.random.default_rng(seed).random(history.step.shape) < 0.3
    moves[0, 1] = True
    zeros, ones = (np.full((*moves.shape, 1), value, np.float32) for value in (0, 1))
    history = history._replace(
        obs={ACHIEVED: zeros, DESIRED: ones},
        next_obs={ACHIEVED: np.float32(0.5 * moves[..., None]), DESIRED: ones},
    )
    intact, pre_motion_steps = set(), set()
    for env in range(ENVS):
        kept, finished = ~history.diverged[env], set(history.action[env][history.done[env], 1])
        stored = list(zip(history.action[env][kept], moves[env][kept], strict=True))
        for (_, episode, t), moved in stored[-(SLOTS - HORIZON + 1) :]:
            if episode in finished:
                intact.add((env, episode, t))
                pre_motion_steps |= {
                    (env, episode, earlier) for earlier in range(int(t) + 1) if moved
                }

    batch = draw(history, SHELF, moved_share=1.0, moves_so_far=2**31 - 3)
    assert {tuple(tag) for tag in batch.action} == (pre_motion_steps or intact)


def test_a_buffer_too_small_for_a_round_of_episodes_is_refused():
    with pytest.raises(JaxparError, match=r"100,000 is too small.*at least 245,760"):
        ReplayBuffer(ReplaySettings(capacity=100_000), Point(), 4096, 50).check_sizes()

"""jaxpar's tasks as Gymnasium vector envs."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList, NormalizeObservation, RecordEpisodeStatistics

import jaxpar
from jaxpar import JaxparError
from tests.probes import Treadmill


class Counter(gymnasium.Env):
    """`Treadmill`, as Gymnasium would have it."""

    observation_space, action_space = Treadmill.observation_space, Treadmill.action_space

    def __init__(self, ends_at):
        self.ends_at = ends_at

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), -1, self.count >= self.ends_at, self.count >= 10, {}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("ends_at", [1, 3, np.inf])
def test_episodes_end_and_restart_as_in_gymnasiums_own_vector_env(mode, ends_at):
    ours = jaxpar.make_vec(Treadmill(ends_at=ends_at), 2, autoreset_mode=mode)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: Counter(ends_at)] * 2, autoreset_mode=mode)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    for _ in range(25):
        (*mine, info), (*wanted, wanted_info) = (e.step(np.zeros((2, 1))) for e in (ours, theirs))
        np.testing.assert_equal(mine, wanted)
        np.testing.assert_equal(*(list(i.get("final_obs", [])) for i in (info, wanted_info)))


def test_gymnasiums_wrappers_work_and_count_uneven_episodes():
    envs = DictInfoToList(
        RecordEpisodeStatistics(NormalizeObservation(jaxpar.make_vec("cartpole", 8)))
    )
    envs.reset(seed=0)
    infos = [info for _ in range(100) for info in envs.step(envs.action_space.sample())[4]]
    episodes = [info["episode"] for info in infos if "episode" in info]
    assert len({episode["l"] for episode in episodes}) > 3
    assert all(episode["r"] == episode["l"] for episode in episodes)


@pytest.mark.parametrize(
    ("task", "physics"), [("nested", "auto"), ("slider", "native"), ("slider", "mjx")]
)
def test_observations_fit_the_space_and_follow_the_seed(task, physics):
    envs = jaxpar.make_vec(task, 32, physics=physics)
    assert isinstance(envs, gymnasium.vector.VectorEnv)
    first, then, again = (envs.reset(seed=seed)[0] for seed in (1, None, 1))
    assert data_equivalence(first, again)
    assert not data_equivalence(first, then)
    assert envs.step(envs.action_space.sample())[0] in envs.observation_space


def test_a_goal_task_gives_success_and_recomputes_its_own_rewards():
    envs = jaxpar.make_vec("point", 64)
    envs.reset(seed=0)
    obs, reward, terminated, _, info = envs.step(envs.action_space.sample())
    np.testing.assert_array_equal(info["is_success"], terminated)
    again = envs.compute_reward(obs["achieved_goal"], obs["desired_goal"], info["task"])
    np.testing.assert_array_equal(again, reward)


def test_a_diverged_step_is_truncated_with_its_last_sound_observation():
    envs = jaxpar.make_vec("faulty", 16)
    envs.reset(seed=0)
    obs, reward, terminated, truncated, info = [envs.step(np.zeros((16, 1))) for _ in range(4)][-1]
    assert 0 < truncated.sum() < 16
    assert not terminated.any()
    np.testing.assert_equal(
        (info["diverged"], obs[:, 0], reward), (truncated, 4 - truncated, truncated - 1)
    )


def test_misuse_is_refused():
    envs = jaxpar.make_vec("pendulum", 3)
    with pytest.raises(JaxparError, match="call reset before step"):
        envs.step(np.zeros((3, 1)))
    with pytest.raises(JaxparError, match=r"shape \(3, 1\), not \(3,\)"):
        envs.step(np.zeros(3))
    with pytest.raises(JaxparError, match="num_envs must be"):
        jaxpar.make_vec("pendulum", 0)

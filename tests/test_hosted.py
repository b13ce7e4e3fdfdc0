"""Gymnasium's envs inside jaxpar."""

import multiprocessing

import jax
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from scripts.kill_and_resume import outcome
from tests.helpers import slow, small_config

WALK = "gymnasium:tests.gymnasium_probes:Walk-v0"


def test_no_step_crosses_episodes_and_each_ending_keeps_its_kind():
    steps = jaxpar.collect(WALK, jax.jit(lambda _: np.ones(1)), steps=400, num_envs=4)
    np.testing.assert_array_equal(steps.obs["observation"][..., 0], steps.step)
    np.testing.assert_array_equal(steps.next_obs["observation"][..., 0], steps.step + 1)
    reached = steps.next_obs["achieved_goal"][..., 0]
    np.testing.assert_array_equal(steps.terminated, steps.reward > -0.5)
    np.testing.assert_array_equal(steps.truncated, (reached > 1.3) | (steps.step == 11))
    assert steps.terminated.any()
    assert len(np.unique(steps.obs["desired_goal"])) == (steps.step == 0).sum()


def test_relabelling_with_its_own_goal_gives_the_envs_reward():
    assert jaxpar.check(WALK).errors == []


def test_a_goal_env_is_learned_with_her(tmp_path):
    config = small_config(
        WALK, total_steps=4000, eval_every=2000, replay_ratio=16, agent={"lr": 0.01}
    )
    assert jaxpar.evaluate(jaxpar.train(config, tmp_path / "run"), 50)["success"] >= 0.9


@pytest.mark.parametrize(("task", "agent"), [(WALK, "ddpg"), slow("gymnasium:CartPole-v1", "ppo")])
def test_a_resume_in_mid_episode_and_other_workers_change_nothing(task, agent, tmp_path):
    config = small_config(task, agent={"name": agent})
    whole = jaxpar.train(config, tmp_path / "whole", total_steps=480)
    halves = jaxpar.train(config, tmp_path / "halves", total_steps=160)
    jaxpar.resume(halves, total_steps=480, workers=3)
    assert outcome(halves) == outcome(whole)
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": 2}, "cannot take devices"),
        ({"seeds": 2}, "cannot take seeds"),
        ({"overlap": True}, "cannot take overlap"),
        ({"randomize.mass": 0.1}, "cannot be randomised"),
        ({"task": WALK.replace("Walk", "Endless")}, "has no time limit"),
    ],
)
def test_what_a_gymnasium_task_cannot_do_is_refused(settings, message, tmp_path):
    with pytest.raises(JaxparError, match=message):
        jaxpar.train(small_config(WALK), tmp_path / "run", **settings)

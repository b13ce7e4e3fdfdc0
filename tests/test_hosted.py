"""Gymnasium's envs inside jaxpar."""

import multiprocessing

import jax
import minari
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.engine.metrics import means
from jaxpar.envs.reference import make_reference
from jaxpar.storage.fingerprint import Fingerprint
from scripts.kill_and_resume import outcome
from tests.helpers import local_of, slow, small_config, started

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


@pytest.mark.parametrize("ends", [True, False])
def test_her_infers_whether_success_ends_an_episode_and_keeps_a_falls_penalty(ends):
    trainer = started(WALK.replace("Walk", "Prize" if ends else "Prizes"))
    metrics = means(*trainer.train(20))
    draw = jax.jit(lambda state: trainer.program.replay.batches(state, jax.random.key(0), 1, 2000))
    batch = draw(local_of(trainer).replay)
    won, fell = batch.rewards[..., 0] == 1, batch.next_obs["achieved_goal"][..., 0] < -0.9
    assert won.any() and fell.any()
    np.testing.assert_array_equal(batch.terminated, won & ends | fell)
    np.testing.assert_array_equal(batch.rewards[..., 0] == -5, fell)
    assert (metrics["learn/value"] <= 1) == ends


@pytest.mark.slow
def test_goals_that_are_dicts_are_learned_without_her(tmp_path):
    sizes = {"total_steps": 40, "num_envs": 2, "eval_every": 40, "eval_episodes": 1}
    assert jaxpar.train("gymnasium:FrankaKitchen-v1", tmp_path, **sizes).metrics[-1]["updates"]


def test_a_dataset_from_minaris_own_collector_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with minari.DataCollector(make_reference("PointMaze_UMaze-v3", max_episode_steps=5)) as env:
        env.reset(seed=0)
        for _ in range(5):
            env.step(np.ones(2, np.float32))
        with pytest.warns(UserWarning):  # It names no author.
            env.create_dataset("maze-v0")
    steps = jaxpar.load_dataset(tmp_path / "maze-v0", jaxpar.make("gymnasium:PointMaze_UMaze-v3"))
    assert steps.step.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.slow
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


def test_what_a_reset_writes_into_the_model_is_no_change_of_the_task():
    first, second, heavier = (
        Fingerprint.of(jaxpar.make(WALK.replace("Walk", "Marked"), task_options={"mass": mass}))
        for mass in (1, 1, 2)
    )
    assert second.changes_since(first) == []
    assert "model.body_mass" in heavier.changes_since(first)


def test_options_reach_gymnasium_make_and_seeds_train_in_turn(tmp_path):
    options = {"max_episode_steps": 3, "ends": False}
    config = small_config(WALK.replace("Walk", "Prize"), task_options=options, total_steps=80)
    run = jaxpar.train(config, tmp_path / "run", seeds=2)
    assert list(run.members) == ["seed-0", "seed-1"]
    first, second = (member.metrics[-1] for member in run.members.values())
    assert first["learn/critic_loss"] != second["learn/critic_loss"]
    assert 1 < first["train/length"] <= 3
    longer = {"max_episode_steps": 5}
    assert 3 < jaxpar.evaluate(run.members["seed-1"], 9, task_options=longer)["length"] <= 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": 2}, "cannot take devices"),
        ({"overlap": True}, "cannot take overlap"),
        ({"randomize.mass": 0.1}, "cannot be randomised"),
        ({"task": WALK.replace("Walk", "Endless")}, "has no time limit"),
        ({"task_options.gravity": 1}, "Gymnasium cannot make .*gravity"),
    ],
)
def test_what_a_gymnasium_task_cannot_do_is_refused(settings, message, tmp_path):
    with pytest.raises(JaxparError, match=message):
        jaxpar.train(small_config(WALK), tmp_path / "run", **settings)

"""Sweeps that train in turn, watchers, and stopping early."""

import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.config.loading import load_parts
from scripts.kill_and_resume import outcome
from tests.helpers import contents, first_observations, slow, small_config
from tests.probes import Point


class Stopping(jaxpar.Watcher):
    """It stops the run at its `count`th evaluation."""

    def __init__(self, count):
        self.count, self.seen = count, []

    def evaluated(self, learners):
        self.seen.append(learners)

    def should_stop(self):
        return len(self.seen) >= self.count


def test_a_watcher_sees_each_learner_and_its_stop_loses_nothing(tmp_path):
    config, watcher = small_config("point", total_steps=480, devices=2), Stopping(2)
    run = jaxpar.train(config, tmp_path / "run", watcher=watcher)
    assert [line["env_steps"] for line in run.metrics] == [0, 160]
    obs = first_observations(Point())
    before, after = (learners["."].value(obs) for learners in watcher.seen)
    np.testing.assert_array_equal(after, jaxpar.load_agent(run).value(obs))
    assert not np.allclose(before, after)
    assert outcome(jaxpar.resume(run)) == outcome(jaxpar.train(config, tmp_path / "whole"))


@pytest.mark.slow
def test_a_run_stops_at_a_return_until_that_is_lifted(tmp_path):
    config = small_config("nested", agent={"lr": 0.01}, total_steps=1600, eval_every=80)
    run = jaxpar.train(config, tmp_path, stop_at_return=3)
    *earlier, last = (line["eval/return"] for line in run.metrics)
    assert max(earlier) < 3 <= last
    assert len(jaxpar.resume(run).metrics) == len(earlier) + 1 < 21
    assert len(jaxpar.resume(run, stop_at_return=None).metrics) == 21


@pytest.mark.parametrize(
    ("task", "key", "values"),
    [
        ("treadmill", "task_options.ends_at", [2, 5]),
        slow("slider", "physics", ["native", "mjx"]),
        slow("point", "agent.name", ["td3", "ppo"]),
    ],
)
def test_a_sweep_trains_in_turn_what_it_cannot_vmap_and_resumes(task, key, values, tmp_path):
    config = small_config(task, total_steps=160, sweep={key: values, "agent.lr": [0.1, 0.01]})
    watcher = Stopping(2)
    run = jaxpar.train(config, tmp_path / "run", watcher=watcher)
    first, second = (f"{key}={value}" for value in values)
    assert list(run.parts) == [first, second]
    assert list(watcher.seen[0]) == [f"{first}/agent.lr={lr}/seed-0" for lr in (0.1, 0.01)]
    assert [bool(member.metrics) for member in run.members.values()] == [True, True, False, False]

    rows = jaxpar.compare(jaxpar.resume(run))
    assert [(row["settings"][key], row["settings"]["agent.lr"]) for row in rows] == [
        (value, lr) for value in values for lr in (0.1, 0.01)
    ]
    assert all(row["metrics"]["env_steps"].median >= 160 for row in rows)
    if task == "treadmill":
        assert [row["metrics"]["eval/return"].median for row in rows] == [-2, -2, -5, -5]
    before = contents(run.path)
    assert contents(jaxpar.resume(run).path) == before


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("agent.name", ["sac", "ppo"]),
        ("agent.hidden", [[8], [8, 8]]),
        ("agent.max_grad_norm", [None, 1.0]),
        ("task", ["pendulum", "point"]),
        ("seed", [3, 11]),
    ],
)
def test_each_part_is_what_its_value_gives_alone(key, values):
    _, parts = load_parts("pendulum-sac", "cpu", {f"sweep.{key}": values})
    assert list(parts.values()) == [
        jaxpar.load_config("pendulum-sac", "cpu", **{key: value}) for value in values
    ]


@pytest.mark.slow
def test_a_scripts_own_class_is_known_again_in_another_process(tmp_path, monkeypatch):
    class Mine(jaxpar.agents.DDPG):
        pass

    config, runs = small_config("point", total_steps=80), []
    for seed in (0, 1):
        sweep = {"agent.name": ["ddpg", Mine]}
        runs.append(jaxpar.train(config, tmp_path / str(seed), seed=seed, sweep=sweep))
        monkeypatch.setattr("jaxpar.core.user_code._OBJECTS", {})
    for run in runs:
        jaxpar.resume(run, agent=Mine, total_steps=160)
    rows = jaxpar.compare(runs)
    assert [(row["seeds"], row["metrics"]["env_steps"].low) for row in rows] == [(2, 160)] * 2


def test_instances_are_not_swept_since_their_settings_would_be_lost():
    with pytest.raises(JaxparError, match="not their instances"):
        jaxpar.load_config("pendulum-sac", sweep={"agent.name": [jaxpar.agents.SAC(lr=0.1), "td3"]})


def test_one_bad_value_refuses_the_whole_sweep_before_any_of_it_trains(tmp_path):
    with pytest.raises(JaxparError, match="num_envs 7 does not divide"):
        jaxpar.train(small_config("point", devices=2), tmp_path / "run", sweep={"num_envs": [8, 7]})
    assert not (tmp_path / "run").exists()


def test_swept_text_stays_inside_the_run_and_names_folders_of_its_own():
    values = ["../../x", "a/X", "..", "$(x) y"]
    _, parts = load_parts(small_config("treadmill"), "auto", {"sweep.task_options.name": values})
    assert [part.task_options["name"] for part in parts.values()] == values
    assert [folder.partition("=")[2] for folder in parts] == ["x-1", "X-2", "..-3", "--x--y-4"]

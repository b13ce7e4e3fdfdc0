"""Options, curricula, metrics, goal features and MultiDiscrete actions."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import jaxpar
from jaxpar import JaxparError, Outcome
from jaxpar.cli.main import main
from jaxpar.numpy_policy import NumpyPolicy
from scripts.kill_and_resume import outcome
from tests.helpers import (
    config_file,
    first_observations,
    local_of,
    onnx_actions,
    slow,
    small_config,
    started,
)
from tests.probes import Point, Slider, Treadmill


class Paid(Treadmill):
    """It reports the step's number under three names."""

    summed_metrics, averaged_metrics = ("sum",), ("mean",)

    def __init__(self, pay=-1.0, scales=None, **options):
        super().__init__(**options)
        self.pay = pay * (scales or {}).get("pay", 1)

    def step(self, state, action):
        state, outcome = super().step(state, action)
        metrics = dict.fromkeys(["sum", "mean", "last"], state[0])
        return state, outcome._replace(reward=jnp.float32(self.pay), metrics=metrics)


PAID = f"{__name__}:Paid"


def test_options_from_a_file_and_flags_stay_with_the_run_and_metrics_add_up(tmp_path, capsys):
    config = small_config(PAID, task_options={"ends_at": 4, "pay": 9}, total_steps=80)
    flags = ["--task-options.pay", "2", "--task-options.scales.pay=0.25"]
    assert main(["train", config_file(tmp_path, config), "--out", str(tmp_path / "r"), *flags]) == 0
    assert "length 4  last 4  mean 2.5  sum 10" in capsys.readouterr().err
    run = jaxpar.Run(tmp_path / "r")
    assert run.config.task_options == {"ends_at": 4, "pay": 2, "scales": {"pay": 0.25}}
    # These episodes straddle the rollouts, and the resume.
    line = jaxpar.resume(run, total_steps=160).metrics[-1]
    wanted = {"return": 2, "sum": 1 + 2 + 3 + 4, "mean": 2.5, "last": 4}
    for kind in ("train", "eval"):
        assert {name: line[f"{kind}/{name}"] for name in wanted} == wanted
    assert main(["eval", str(run.path), "--task-options.ends-at", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return"] == 1


def test_options_reach_a_vector_env_and_a_check():
    envs = jaxpar.make_vec(Paid, 2, task_options={"pay": 3})
    envs.reset(seed=0)
    assert envs.step(np.zeros((2, 1)))[1].tolist() == [3, 3]
    assert jaxpar.check(Paid, task_options={"pay": np.nan}).errors


def test_options_are_left_behind_with_their_task():
    config = small_config(PAID, task_options={"pay": 2})
    assert jaxpar.load_config(config, task="point").task_options == {}


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (PAID, {"task_options.pey": 1}, "unknown task option 'pey'. Did you mean 'pay'"),
        (PAID, {"task.pay": 1}, "Did you mean 'task_options.pay'"),
        (PAID, {"task_options.pay": object()}, "task_options.pay"),
        (PAID, {"task_options.backend": "mjx"}, "unknown task option 'backend'"),
        (Paid(), {"task_options.pay": 1}, "this is an instance"),
        ("point", {"task_options.pay": 1}, "takes no task options"),
    ],
)
def test_an_option_that_cannot_work_is_refused(task, settings, message, tmp_path):
    with pytest.raises(JaxparError, match=message):
        jaxpar.train(small_config(task), tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


class Counting:
    """Its curriculum counts episodes, and each step of one reports the count that it began with."""

    initial_curriculum = {"episodes": 0, "env_steps": 0.0}  # noqa: RUF012

    def reset(self, key, curriculum=None):
        state, obs = super().reset(key)
        return (state, jnp.int32(-1 if curriculum is None else curriculum["episodes"])), obs

    def step(self, state, action):
        inner, outcome = super().step(state[0], action)
        return (inner, state[1]), outcome._replace(metrics={**outcome.metrics, "level": state[1]})

    def update_curriculum(self, curriculum, episode):
        return {"episodes": curriculum["episodes"] + 1, "env_steps": episode.env_steps}


class CountingTreadmill(Counting, Treadmill):
    pass


class CountingSlider(Counting, Slider):
    pass


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (CountingTreadmill, {}),
        slow(CountingSlider, {"physics": "mjx"}),
        slow(CountingSlider, {"physics": "native", "agent.name": "ars"}),
    ],
)
def test_a_curriculum_outlives_resets_and_resumes_and_evaluation_has_none(task, settings, tmp_path):
    config = small_config(task, devices=2, eval_every=80, total_steps=320, **settings)
    whole = jaxpar.train(config, tmp_path / "whole")
    halves = jaxpar.train(config, tmp_path / "halves", total_steps=160)
    assert outcome(jaxpar.resume(halves, total_steps=320)) == outcome(whole)
    lines = whole.metrics[1:]
    assert [line["train/level"] for line in lines] == [0, 1, 2, 3]
    assert [line["train/curriculum/env_steps"] for line in lines] == [0, 0, 80, 160]
    assert [line["eval/level"] for line in lines] == [-1] * 4


def test_a_curriculum_that_goes_nan_keeps_its_last_value():
    class Doomed(CountingTreadmill):
        def update_curriculum(self, curriculum, episode):
            return {"episodes": curriculum["episodes"] + 1, "env_steps": jnp.log(-1.0)}

    runner = started(Doomed)
    runner.train(2)
    assert not local_of(runner).actors.env_state.curriculum["episodes"].any()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"initial_curriculum": 0.0}, r"needs reset\(self, key, curriculum"),
        ({"update_curriculum": lambda *_: 0}, "must set initial_curriculum"),
        ({"summed_metrics": "sum"}, "must be a tuple of names"),
        ({"summed_metrics": ("total",)}, "'total', which is not among step's metrics"),
        ({"averaged_metrics": ("sum",)}, "both summed and averaged"),
        ({"export_metadata": {"model": object()}}, "that JSON can hold"),
    ],
)
def test_a_mistake_in_these_attributes_is_named(attributes, message):
    with pytest.raises(JaxparError, match=message):
        jaxpar.make_trainer(small_config(type("Mistaken", (Paid,), attributes)))


class Sided(Point):
    """Its networks see only which way the goal is, and how far."""

    export_metadata = {"joints": ["slide"], "default_pose": np.zeros(1)}  # noqa: RUF012

    def goal_features(self, obs):
        way = obs["desired_goal"] - obs["achieved_goal"]
        return jnp.concatenate([jnp.sign(way), jnp.abs(way)])


def test_goal_features_follow_relabelling_and_are_exported_with_the_metadata(tmp_path):
    sizes = {"total_steps": 4000, "eval_every": 4000, "replay_ratio": 16, "eval_episodes": 50}
    config = small_config(Sided, agent={"lr": 0.01}, devices=2, **sizes)
    run = jaxpar.train(config, tmp_path / "run")
    assert run.metrics[-1]["eval/success"] >= 0.9
    policy, obs = jaxpar.load_policy(run), first_observations(Sided())
    shifted = {name: part + 0.5 for name, part in obs.items()}
    graph = jaxpar.export(run, tmp_path / "policy.onnx")
    np.testing.assert_allclose(onnx_actions(graph, shifted), policy(obs), atol=1e-5)
    metadata = onnxruntime.InferenceSession(graph).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["task"]) == {"joints": ["slide"], "default_pose": [0]}


class Dials(Treadmill):
    """Each dial pays for showing its own part of the observation."""

    horizon = 2
    observation_space = action_space = spaces.MultiDiscrete([2, 4], start=[-1, 3])

    def __init__(self):
        pass

    def reset(self, key):
        wanted = jnp.array([-1, 3]) + jax.random.randint(key, (2,), 0, jnp.array([2, 4]))
        return wanted, wanted

    def step(self, wanted, action):
        outside = (action < jnp.array([-1, 3])) | (action > jnp.array([0, 6]))
        return wanted, Outcome(wanted, (action == wanted).mean(), diverged=outside.any())


def test_ppo_learns_multidiscrete_actions_and_both_exports_give_them(tmp_path):
    config = small_config(Dials, agent={"name": "ppo", "lr": 0.02}, devices=2, total_steps=4000)
    run, obs = jaxpar.train(config, tmp_path / "run", eval_every=4000), first_observations(Dials())
    assert run.metrics[-1]["train/diverged"] == 0
    np.testing.assert_array_equal(jaxpar.load_policy(run)(obs), obs)
    np.testing.assert_array_equal(NumpyPolicy(jaxpar.export(run, tmp_path / "a.npz"))(obs), obs)
    np.testing.assert_array_equal(onnx_actions(jaxpar.export(run, tmp_path / "a.onnx"), obs), obs)
    assert jaxpar.load_config(Dials).agent.__class__ is jaxpar.agents.PPO

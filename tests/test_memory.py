"""Recurrent PPO."""

import json

import jax
import numpy as np
import onnxruntime
import pytest

import jaxpar
from examples.memory import Recall
from jaxpar import JaxparError
from jaxpar.engine.metrics import means
from scripts.kill_and_resume import outcome
from tests.helpers import slow, small_config, started

AGENT = {"name": "ppo", "rnn_size": 8, "lr": 0.01}
# Episodes of 3 steps straddle rollouts of 10.
SETTINGS = {"task_options": {"delay": 2}, "num_envs": 32, "batch_size": 80, "devices": 2}
SETTINGS |= {"total_steps": 9600, "eval_every": 4800, "eval_episodes": 64}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = small_config(Recall, agent=AGENT, **SETTINGS)
    return jaxpar.train(config, tmp_path_factory.mktemp("recall"))


def test_it_recalls_the_cue(run):
    assert run.metrics[0]["eval/return"] < 0.5 < 0.99 < run.metrics[-1]["eval/return"]


@pytest.mark.slow
def test_ppo_without_memory_does_not(tmp_path):
    config = small_config(Recall, agent=AGENT | {"rnn_size": 0}, **SETTINGS)
    assert jaxpar.train(config, tmp_path).metrics[-1]["eval/return"] < 0.5


def test_a_resume_in_mid_episode_keeps_the_memory(run, tmp_path):
    halves = jaxpar.train(run.config, tmp_path, total_steps=3200, eval_every=3200)
    jaxpar.resume(halves, total_steps=9600)
    ours, theirs = (
        {name: array for name, array in outcome(each).items() if name.startswith(("sh", "lo"))}
        for each in (halves, run)
    )
    assert ours == theirs


def test_collect_step_and_onnx_give_the_same_actions_over_whole_episodes(run, tmp_path):
    policy, env = jaxpar.load_policy(run), Recall(delay=2)
    session = onnxruntime.InferenceSession(jaxpar.export(run, tmp_path / "policy.onnx"))
    start = json.loads(session.get_modelmeta().custom_metadata_map["memory"])["initial"]
    episodes = jaxpar.split_episodes(jaxpar.collect(env, policy, steps=48, num_envs=4))
    assert [episode.reward.sum() for episode in episodes] == [1] * 16
    for episode in episodes:
        memory, in_graph = None, np.float32([start])
        for obs, collected in zip(episode.obs, episode.action, strict=True):
            action, memory = policy.step(obs, memory)
            exported, in_graph = session.run(None, {"observation": obs[None], "memory": in_graph})
            assert action == exported[0] == collected
            np.testing.assert_allclose(in_graph[0], memory, atol=1e-5)


def test_the_critic_recalls_too(run):
    (episode,) = jaxpar.split_episodes(
        jaxpar.collect(Recall(delay=2), jaxpar.load_policy(run), episodes=1)
    )
    np.testing.assert_allclose(jaxpar.load_agent(run).value(episode.obs), 1, atol=0.15)


def test_a_call_that_would_forget_is_refused(run, tmp_path):
    policy, obs = jaxpar.load_policy(run), np.zeros(5)
    with pytest.raises(JaxparError, match=r"policy.step\(obs, memory\)"):
        policy(obs)
    with pytest.raises(JaxparError, match=r"memory must have shape \(8,\)"):
        policy.step(obs, np.zeros(3))
    with pytest.raises(JaxparError, match="only a plain MLP"):
        jaxpar.export(run, tmp_path / "policy.npz")
    with pytest.raises(JaxparError, match="must be a multiple of 10"):
        jaxpar.train(run.config, tmp_path / "run", batch_size=64)


@pytest.mark.parametrize(
    ("task", "physics"), [slow("nested", "auto"), slow("slider", "mjx"), ("faulty", "auto")]
)
def test_updates_recompute_the_memory_that_acted(task, physics):
    """With steps too small to matter, any other memory would show as a KL."""
    sizes = {"rollout_steps": 7, "batch_size": 28, "devices": 2, "physics": physics}
    runner = started(task, agent=AGENT | {"lr": 1e-12, "initial_std": 0.01}, **sizes)
    assert abs(means(*runner.train(3))["learn/kl"]) < 1e-7
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(runner.learner_states()))

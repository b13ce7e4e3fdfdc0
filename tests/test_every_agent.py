"""What every agent gets from the one loop."""

import jax
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.agents import AGENTS
from jaxpar.training import runs
from jaxpar.training.plan import Plan
from scripts.kill_and_resume import outcome
from tests.helpers import slow, small_config, started
from tests.probes import Nested

SETTINGS = {
    "ddpg": {"layer_norm": True},
    "sac": {"layer_norm": True},
    "fastsac": {"critic_hidden": [32, 32]},
    "dqn": {"layer_norm": True, "tau": 0.2},
    "ars": {"hidden": [], "lr": 0.2, "noise": 0.3, "top_share": 1},
}
CASES = [(name, "nestedchoices" if name == "dqn" else "nested") for name in AGENTS]
EITHER_WAY = [slow("ppo", "nestedchoices"), slow("ars", "nestedchoices")]
# These two share most of their code with DDPG and SAC.
LEARNERS = [slow(*case) if case[0] in ("td3", "tqc") else case for case in CASES]


@pytest.mark.parametrize(("name", "task"), LEARNERS + EITHER_WAY)
def test_it_learns_from_nested_observations_on_two_devices_through_a_resume(
    name, task, tmp_path, monkeypatch
):
    plans = []
    monkeypatch.setattr(runs, "Plan", lambda *a: plans.append(Plan(*a)) or plans[-1])
    agent = {"name": name, "lr": 0.01, **SETTINGS.get(name, {})}
    config = small_config(task, devices=2, agent=agent, total_steps=3200, eval_every=1600)
    whole = jaxpar.train(config, tmp_path / "whole")
    for leaf in jax.tree.leaves(plans[0].runner.shared):
        np.testing.assert_array_equal(*(shard.data for shard in leaf.addressable_shards))
    halves = jaxpar.resume(
        jaxpar.train(config, tmp_path / "halves", total_steps=1600), total_steps=3200
    )
    assert outcome(halves) == outcome(whole)
    assert whole.metrics[-1]["eval/return"] > 0.9 * Nested.horizon

    policy = jaxpar.load_policy(whole)
    obs = jax.device_get(jax.vmap(Nested().reset)(jax.random.split(jax.random.key(0), 6))[1])
    actions = policy(obs)
    np.testing.assert_array_equal(np.sign(actions).ravel(), 2 * obs[2]["cue"] - 11)
    del obs[2]["secret"]
    np.testing.assert_allclose(policy(jax.tree.map(lambda x: x[3], obs)), actions[3], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "ppo", "ars"])
def test_a_seed_of_a_sweep_matches_that_seed_alone_on_mjx(name):
    settings = {"physics": "mjx", "agent": {"name": name, "lr": 0.01}}
    group = started("slider", seeds=2, sweep={"agent.lr": [0.001, 0.01]}, **settings)
    alone = started("slider", seed=1, **settings)
    for trainer in (group, alone):
        trainer.train(2)
    for ours, theirs in zip(
        *(jax.tree.leaves(t.policy_params()) for t in (group, alone)), strict=True
    ):
        np.testing.assert_allclose(ours[3], theirs[0], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "tqc", "fastsac", "dqn", "ppo", "ars"])
def test_it_starts_from_a_trained_agent(name, tmp_path):
    config = small_config(dict(CASES)[name], agent={"name": name})
    first = jaxpar.train(config, tmp_path / "first")
    second = jaxpar.train(config, tmp_path / "second", init_from=first.path)
    assert second.metrics[0]["eval/return"] == first.metrics[-1]["eval/return"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.name": "ppo", "overlap": True}, "ppo is on-policy and cannot use overlap"),
        ({"agent.name": "ars", "prefill": "x"}, "ars is on-policy and cannot use prefill"),
        ({"agent.name": "dqn", "demonstrations": "x"}, "Give the dataset as prefill"),
        ({"agent.name": "dqn"}, "DQN needs discrete actions"),
        ({"agent.name": "ars", "num_envs": 7}, "num_envs must be even"),
        ({"agent.name": "tqc", "agent.dropped": 25}, "must be below agent.quantiles"),
    ],
)
def test_what_an_agent_cannot_do_is_refused_before_a_folder_is_made(settings, message, tmp_path):
    with pytest.raises(JaxparError, match=message):
        jaxpar.train(small_config("point"), tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()

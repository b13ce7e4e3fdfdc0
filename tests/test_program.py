"""The fused program, on one device and on several."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxpar.core.collectives import gradient_step
from jaxpar.core.types import DESIRED
from jaxpar.engine.program import Program
from jaxpar.runs.plan import make_plan
from tests.helpers import joined, on_devices, small_config, started


@functools.cache
def trained(devices, physics, agent):
    trainer = started("slider", devices=devices, physics=physics, agent={"name": agent})
    trainer.train(3)
    return trainer


@pytest.mark.parametrize("devices", [2, 4])
def test_raw_gradients_equal_one_devices_on_the_joined_batch(devices):
    rows = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    params, sgd = {"w": jnp.arange(3.0), "b": jnp.ones(())}, optax.sgd(1.0)

    def loss(params, rows):
        return jnp.mean((rows @ params["w"] + params["b"]) ** 2)

    def step(params, rows):
        return gradient_step(lambda p: (loss(p, rows), None), params, sgd, sgd.init(params))[0]

    expected = jax.tree.map(jnp.subtract, params, jax.grad(loss)(params, rows))
    for name, stepped in on_devices(step, devices, params, rows).items():
        np.testing.assert_allclose(stepped, [expected[name]] * devices, rtol=1e-5)


SPREADS = pytest.mark.parametrize(
    ("devices", "physics", "agent"),
    [(2, "native", "td3"), (4, "native", "ddpg"), (2, "mjx", "ddpg")],
)


@SPREADS
def test_shared_state_stays_identical_on_all_devices(devices, physics, agent):
    trainer = trained(devices, physics, agent)
    assert trainer.shared.learner.critics.optimizer[0].count == 30
    for leaf in jax.tree.leaves(trainer.shared):
        first, *others = (np.asarray(shard.data) for shard in leaf.addressable_shards)
        np.testing.assert_array_equal(others, [first] * (devices - 1))


@SPREADS
def test_the_first_rollout_does_not_depend_on_devices_or_physics(devices, physics, agent):
    def first_rollout(trainer):
        data = joined(trainer.local).replay.ring.data
        return jax.tree.map(lambda x: x[:, :10], (data.obs, data.action))

    expected = first_rollout(trained(1, "native", agent))
    actual = first_rollout(trained(devices, physics, agent))
    chex.assert_trees_all_close(actual, expected, atol=1e-4)


def test_devices_and_seeds_get_distinct_goals_and_noise():
    other = started("slider", devices=2, seed=1, agent={"name": "td3"})
    other.train(3)
    actors = [joined(trainer.local).actors for trainer in (trained(2, "native", "td3"), other)]
    assert len(np.unique([each.worlds.obs[DESIRED] for each in actors])) == 16
    assert len(np.unique([each.explorers.noise for each in actors])) == 16


def test_devices_and_iterations_draw_with_distinct_keys(monkeypatch):
    trainer, keys = make_plan(small_config("treadmill", devices=2)).trainer, []
    batches = trainer.program.replay.batches

    def spy(state, key, count, size):
        jax.debug.callback(lambda key: keys.append(tuple(key.tolist())), key)
        assert size == 32 // 2
        return batches(state, key, count, size)

    monkeypatch.setattr(trainer.program.replay, "batches", spy)
    trainer.start()
    trainer.train(3)
    assert len(keys) == len(set(keys)) == 6


def test_no_update_runs_before_an_episode_has_finished():
    plan = make_plan(small_config("point", rollout_steps=4))
    plan.trainer.start()
    for iterations in range(1, 5):
        metrics = plan.trainer.train(1)
        made = plan.trainer.shared.learner.critics.optimizer[0].count
        assert made == plan.updates_after(iterations) == {3: 4, 4: 8}.get(iterations, 0)
        assert ("learn/critic_loss" in metrics) == (made > 0)


def test_the_replay_ratio_holds_as_envs_are_added():
    few, many = (
        make_plan(small_config("point", num_envs=envs, replay={"capacity": 10**5})).sizes
        for envs in (64, 1024)
    )
    assert (few.updates, many.updates) == (80, 16 * 80)


def test_the_normalizer_sees_each_collected_step_once_and_replay_stays_raw():
    trainer = started("treadmill")
    trainer.train(2)
    trainer.evaluate()
    normalizer = trainer.shared.learner.normalizer
    assert (normalizer.count, normalizer.mean[0]) == (160, 4.5)
    assert joined(trainer.local).replay.ring.data.obs[0, :20, 0].tolist() == [*range(10)] * 2


def test_diverged_steps_are_counted_and_reach_nothing():
    trainer = started("faulty", devices=2)
    metrics = trainer.train(3)
    learner, ring = trainer.shared.learner, joined(trainer.local).replay.ring
    kept = round(240 * (1 - metrics["train/diverged"]))
    assert kept < 240
    assert ring.size.sum() == learner.normalizer.count == kept
    assert metrics["train/return"] == -10
    chex.assert_tree_all_finite((learner.actor, learner.critics, learner.normalizer, ring))


def test_the_epoch_is_traced_once_and_updates_replay_in_place(monkeypatch):
    traces, epoch = [], Program.epoch
    monkeypatch.setattr(Program, "epoch", lambda *args: traces.append(1) or epoch(*args))
    trainer = started("fetch-push", devices=2, replay={"capacity": 400_000})
    before = jax.tree.leaves(trainer.local.replay)
    trainer.train(2)
    trainer.train(1)
    assert len(traces) == 1
    assert all(leaf.is_deleted() for leaf in before)

    compiled = trainer.epoch.lower(trainer.shared, trainer.local, np.int32(1)).compile()
    memory = compiled.memory_analysis()
    assert memory.alias_size_in_bytes > 0.999 * memory.argument_size_in_bytes
    assert memory.temp_size_in_bytes < 0.1 * memory.argument_size_in_bytes


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_mjx_epoch_lowers_for_accelerators_with_no_host_callback(platform):
    config = small_config("fetch-pick-and-place", physics="mjx", devices=2)
    trainer = fetch_trainer(config)
    exported = jax.export.export(jax.jit(trainer.epoch), platforms=[platform])
    text = exported(*trainer.state_shapes(), np.int32(1)).mlir_module()
    assert "all_reduce" in text
    assert not re.search("callback|infeed|outfeed|stablehlo.send", text)


@functools.cache
def fetch_trainer(config):
    return make_plan(config).trainer

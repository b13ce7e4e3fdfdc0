"""The fused program, on one device and on several."""

import copy
import functools
import re

import chex
import jax
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params

import jaxpar
from jaxpar.agents import AGENTS
from jaxpar.agents.ppo import PolicyExtras, PPOBatch
from jaxpar.core.collectives import DEVICE_AXIS
from jaxpar.core.types import DESIRED, Sample
from jaxpar.engine.metrics import means
from jaxpar.engine.program import Program
from jaxpar.engine.seeds import seed_keys
from jaxpar.training.plan import Plan
from tests.helpers import local_of, on_devices, shared_of, slow, small_config, started
from tests.probes import Treadmill


@functools.cache
def trained(devices, physics, agent):
    trainer = started("slider", devices=devices, physics=physics, agent={"name": agent})
    trainer.train(3)
    return trainer


@pytest.mark.parametrize("devices", [2, 4])
@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "tqc", slow("fastsac"), "dqn", "ppo"])
def test_raw_gradients_equal_one_devices_on_the_joined_batch(devices, name, monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda key, shape: np.full(shape, 0.5, np.float32))

    class WithSGD(AGENTS[name].load()):
        def optimizer(self, network):
            return optax.sgd(self.lr)  # Adam would hide a wrong scale.

    agent = WithSGD(hidden=(8,), lr=0.5)
    state = agent.init(jax.random.key(0), Treadmill(choices=name == "dqn"))
    state = state._replace(rewards=state.rewards._replace(range=np.float32([-9, 9])))
    obs, action, next_obs = np.random.default_rng(0).normal(size=(3, 8, 1)).astype(np.float32)
    action, ones = np.int32(action[:, 0] > 0) if name == "dqn" else action, np.ones(8, np.int32)
    batch = Sample(obs, action, 1 + obs, ones, next_obs, ones == 0)
    if name == "ppo":
        batch = PPOBatch(obs, PolicyExtras(action, -ones), next_obs[:, 0], 1 + obs[:, 0], ones == 1)

    def two_updates(state, batch):
        for _ in range(2):
            state, _ = agent.update(state, batch, jax.random.key(0))
        return state

    one, several = (on_devices(two_updates, count, state, batch) for count in (1, devices))
    expected = jax.tree.map(lambda x: np.repeat(x, devices, axis=0), one)
    chex.assert_trees_all_close(several, expected, rtol=1e-4, atol=1e-6)


SPREADS = pytest.mark.parametrize(
    ("devices", "physics", "agent"),
    [(2, "native", "td3"), (4, "native", "ddpg"), (2, "mjx", "ddpg"), slow(4, "mjx", "td3")],
)


@SPREADS
def test_shared_state_stays_identical_on_all_devices(devices, physics, agent):
    trainer = trained(devices, physics, agent)
    assert shared_of(trainer).learner.critics.opt_state[0].count == 30
    for leaf in jax.tree.leaves(trainer.shared):
        first, *others = (np.asarray(shard.data) for shard in leaf.addressable_shards)
        np.testing.assert_array_equal(others, [first] * (devices - 1))


@SPREADS
def test_the_first_rollout_does_not_depend_on_devices_or_physics(devices, physics, agent):
    def first_rollout(trainer):
        data = local_of(trainer).replay.ring.data
        return jax.tree.map(lambda x: x[:, :10], (data.obs, data.action))

    expected = first_rollout(trained(1, "mjx", "ddpg"))
    actual = first_rollout(trained(devices, physics, agent))
    chex.assert_trees_all_close(actual, expected, atol=1e-4)


@SPREADS
def test_devices_and_seeds_get_distinct_goals_and_noise(devices, physics, agent):
    other = copy.copy(trained(devices, physics, agent))  # It shares the compiled program.
    other.start_keys = seed_keys([1], stream=0)
    other.start()
    other.train(3)
    actors = [local_of(trainer).actors for trainer in (trained(devices, physics, agent), other)]
    assert len(np.unique([each.env_state.obs[DESIRED] for each in actors])) == 16
    assert len(np.unique([each.explorers.noise for each in actors])) == 16


def test_devices_and_iterations_draw_with_distinct_keys(monkeypatch):
    trainer, keys = Plan(small_config("treadmill", devices=2)).runner, []
    batches = trainer.program.replay.batches

    def spy(state, key, count, size):
        jax.debug.callback(lambda key: keys.append(tuple(key.tolist())), key)
        assert size == 32 // 2
        return batches(state, key, count, size)

    monkeypatch.setattr(trainer.program.replay, "batches", spy)
    trainer.start()
    trainer.train(3)
    assert len(keys) == len(set(keys)) == 6


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def collectives(jaxpr):
    return sum(equation.primitive.name in ("psum", "pmax") for equation in equations(jaxpr))


def branches_in(jaxpr):
    return [eqn.params["branches"] for eqn in equations(jaxpr) if eqn.primitive.name == "cond"]


def test_an_update_has_one_collective():
    trainer = trained(2, "native", "td3")
    jaxpr = jax.make_jaxpr(trainer.epoch)(trainer.shared, trainer.local, np.int32(1)).jaxpr
    counts = [[collectives(each.jaxpr) for each in branches] for branches in branches_in(jaxpr)]
    # The warm-up guards an update, which has a branch with the actor's step and one without.
    assert [count for count in counts if any(count)] == [[0, 2], [1, 1]]


@pytest.mark.parametrize("planted", [False, True])
def test_only_shared_state_guards_a_collective(planted, monkeypatch):
    """Under `vmap` over the devices, a `cond` stays one only if all of them must decide alike."""
    for module in ("engine.program", "core.batch", "agents.actor_critic"):
        monkeypatch.setattr(f"jaxpar.{module}.in_any_seed", lambda flag: flag)
    if planted:
        own = lambda flag: flag & (jax.lax.axis_index(DEVICE_AXIS) == 0)  # noqa: E731
        monkeypatch.setattr("jaxpar.agents.actor_critic.in_any_seed", own)
    trainer = Plan(small_config("point", devices=2, agent={"name": "td3"})).runner
    shared, local = trainer.state_shapes
    shared = jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), shared)
    local = jax.tree.map(lambda x: np.zeros((2, *x.shape[2:]), x.dtype), local)

    def branches(transform):
        iterate = transform(trainer.program.iterate, in_axes=(None, 0), axis_name=DEVICE_AXIS)
        return branches_in(jax.make_jaxpr(iterate)(shared, local).jaxpr)

    guards = [any(collectives(each.jaxpr) for each in cond) for cond in branches(jax.pmap)]
    assert (len(branches(jax.vmap)) == sum(guards) > 0) != planted


def test_no_update_runs_before_an_episode_has_finished():
    plan = Plan(small_config("point", rollout_steps=4))
    plan.runner.start()
    for iterations in range(1, 5):
        metrics = means(*plan.runner.train(1))
        made = shared_of(plan.runner).learner.critics.opt_state[0].count
        assert made == plan.updates_after(iterations) == {3: 4, 4: 8}.get(iterations, 0)
        assert ("learn/critic_loss" in metrics) == (made > 0)


def test_the_replay_ratio_holds_as_envs_are_added():
    few, many = (
        Plan(small_config("point", num_envs=envs, replay={"capacity": 10**5})).sizes
        for envs in (64, 1024)
    )
    assert (few.updates, many.updates) == (80, 16 * 80)


def test_the_normalizer_sees_each_collected_step_once_and_replay_stays_raw():
    trainer = started("treadmill")
    trainer.train(2)
    trainer.evaluate()
    normalizer = shared_of(trainer).learner.codec.public.normalizer
    assert (normalizer.rows[1], normalizer.mean[0]) == (160, 4.5)
    assert local_of(trainer).replay.ring.data.obs[0, :20, 0].tolist() == [*range(10)] * 2


def test_diverged_steps_are_counted_and_reach_nothing():
    trainer = started("faulty", devices=2)
    metrics = means(*trainer.train(3))
    learner, ring = shared_of(trainer).learner, local_of(trainer).replay.ring
    kept = round(240 * (1 - metrics["train/diverged"]))
    assert kept < 240
    assert ring.size.sum() == learner.codec.public.normalizer.rows[1] == kept
    assert metrics["train/return"] == -10
    chex.assert_tree_all_finite(
        (learner.actor, learner.critics, learner.codec.public.normalizer, ring)
    )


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


def lowered(trainer, platform):
    exported = jax.export.export(jax.jit(trainer.epoch), platforms=[platform])
    return exported(*trainer.state_shapes, np.int32(1)).mlir_module()


@pytest.mark.parametrize(("platform", "target"), [("gpu", "cuda"), slow("tpu", "tpu")])
def test_the_mjx_epoch_lowers_in_an_accelerators_forms_with_no_host_callback(platform, target):
    env = jaxpar.make("fetch-pick-and-place", jaxpar.Backend("mjx", platform=platform))
    trainer = Plan(jaxpar.load_config(small_config("point"), task=env, devices=2)).runner
    text = lowered(trainer, target)
    assert "stablehlo.all_reduce" in text
    assert not re.findall(r"custom_call @\S*callback|stablehlo.(?:infeed|outfeed|send)", text)
    assert "optimization_barrier" not in text
    assert bool(re.search("cholesky|potrf", text)) == (platform == "tpu")

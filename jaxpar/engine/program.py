"""The fused program: roll out, store, draw batches, update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents.base import Agent
from jaxpar.core.batch import EnvBatch, EnvState
from jaxpar.core.collectives import DEVICE_AXIS, in_any_seed, own_env_ids, sum_over_devices
from jaxpar.core.precision import with_exact_products
from jaxpar.core.types import Metrics, PyTree, Transition, zeros_like
from jaxpar.engine.metrics import MetricSums, sum_finite_metrics, sum_metrics
from jaxpar.replay.base import Replay

MAX_ITERATIONS = 256  # in one call, which gives back a tally for each


@dataclass(frozen=True)
class Sizes:
    """One iteration, over all devices together."""

    num_envs: int
    rollout_steps: int
    updates: int
    batch_size: int
    warmup_iterations: int
    """Iterations that only collect."""


class Shared(NamedTuple):
    """The state that is identical on every device."""

    agent: Agent
    learner: PyTree
    key: jax.Array
    warmup_left: jax.Array


class Actors(NamedTuple):
    env_state: EnvState
    explorers: PyTree
    keys: jax.Array


class Local(NamedTuple):
    """The state that each device has its own of. Every array starts with the env axis."""

    actors: Actors
    replay: PyTree


@dataclass(frozen=True)
class Program:
    """One seed's training on one device. Its methods run under the device axis."""

    envs: EnvBatch
    replay: Replay
    sizes: Sizes

    def init(self, agent: Agent, key: jax.Array, env_ids: jax.Array) -> tuple[Shared, Local]:
        """The start of a run. An env's randomness follows its id, whichever device holds it."""
        agent_key, learn_key, reset_key, act_key = jax.random.split(key, 4)
        env, per_env = self.envs.env, jax.vmap(jax.random.fold_in, (None, 0))
        warmup = jnp.int32(self.sizes.warmup_iterations)
        shared = Shared(agent, agent.init(agent_key, env), learn_key, warmup)
        actors = self._start(shared, per_env(reset_key, env_ids), per_env(act_key, env_ids))
        stored = jax.eval_shape(
            lambda: agent.observe(shared.learner, self.collect(shared, actors)[1])[1]
        )
        state = shared, Local(actors, self.replay.init(stored))
        # A weakly typed leaf would change type in the first epoch, which would compile again.
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)

    def _start(self, shared: Shared, reset_keys: jax.Array, act_keys: jax.Array) -> Actors:
        def explorer(index: jax.Array) -> PyTree:
            return shared.agent.init_explorer(shared.learner, index, self.sizes.num_envs)

        explorers = jax.vmap(explorer)(own_env_ids(len(act_keys)))
        return Actors(self.envs.reset(reset_keys), explorers, act_keys)

    def store(
        self, add: Callable[..., PyTree], shared: Shared, stored: PyTree, steps: Transition
    ) -> tuple[Shared, PyTree]:
        """Show the agent some `[env, time]` steps, and keep them with the replay's `add`."""
        learner, steps = shared.agent.observe(shared.learner, steps)
        stored = add(stored, steps)
        if (relabelled := self.replay.in_hindsight(stored, steps)) is not None:
            learner = shared.agent.observe_hindsight(learner, relabelled)
        return shared._replace(learner=learner), stored

    @jax.named_scope("policy")
    @with_exact_products
    def act(self, shared: Shared, actors: Actors) -> tuple[Actors, jax.Array, PyTree]:
        env_state, explorers, keys = actors
        keys, act_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        actions, explorers, extras = jax.vmap(shared.agent.act, (None, 0, 0, 0, 0))(
            shared.learner, explorers, env_state.obs, env_state.step == 0, act_keys
        )
        return Actors(env_state, explorers, keys), actions, extras

    def collect(self, shared: Shared, actors: Actors) -> tuple[Actors, Transition, MetricSums]:
        """An `[env, time]` rollout of the exploring policy, and each env's tally."""

        def step(actors: Actors, _: None) -> tuple[Actors, tuple[Transition, Metrics]]:
            actors, actions, extras = self.act(shared, actors)
            env_state, transition, metrics = self.envs.step(actors.env_state, actions)
            return actors._replace(env_state=env_state), (
                transition._replace(extras=extras),
                metrics,
            )

        if shared.agent.episodic:
            actors = self._start(shared, actors.env_state.key, actors.keys)
        actors, history = jax.lax.scan(step, actors, length=self.sizes.rollout_steps)
        rollout, metrics = jax.tree.map(lambda x: x.swapaxes(0, 1), history)
        return actors, rollout, jax.vmap(_sum_env_metrics)(rollout, metrics)

    @jax.named_scope("replay")
    def draw(self, stored: PyTree, key: jax.Array) -> PyTree:
        """This device's share of one iteration's batches."""
        share = self.sizes.batch_size // jax.lax.axis_size(DEVICE_AXIS)
        return self.replay.batches(stored, key, self.sizes.updates, share)

    @jax.named_scope("update")
    def update(
        self, agent: Agent, learner: PyTree, batches: PyTree, key: jax.Array
    ) -> tuple[PyTree, MetricSums]:
        keys = jax.random.split(key, self.sizes.updates)
        learner, metrics = jax.lax.scan(
            lambda learner, inputs: agent.update(learner, *inputs), learner, (batches, keys)
        )
        return learner, sum_metrics("learn", metrics)

    def learn(
        self, shared: Shared, stored: PyTree, rollout: Transition, collected: MetricSums
    ) -> tuple[Shared, PyTree, MetricSums]:
        """Store what was collected and, after the warm-up, make one iteration's updates."""
        agent = shared.agent
        key, own_key = jax.random.split(shared.key)
        draw_key, update_key = jax.random.split(
            jax.random.fold_in(own_key, jax.lax.axis_index(DEVICE_AXIS))
        )
        (_, learner, _, _), stored = self.store(self.replay.add, shared, stored, rollout)

        @jax.jit  # so that asking for its shapes does not trace it a second time
        def improve(learner: PyTree, stored: PyTree) -> tuple[PyTree, MetricSums]:
            return self.update(agent, learner, self.draw(stored, draw_key), update_key)

        nothing = zeros_like(jax.eval_shape(improve, learner, stored)[1])
        # The updates hold collectives, so only shared state may decide whether they run.
        learner, counted = jax.lax.cond(
            in_any_seed(shared.warmup_left == 0),
            improve,
            lambda learner, _: (learner, nothing),
            learner,
            stored,
        )
        shared = Shared(agent, learner, key, jnp.maximum(shared.warmup_left - 1, 0))
        return shared, stored, jax.tree.map(jnp.sum, collected) | counted

    def iterate(self, shared: Shared, local: Local) -> tuple[Shared, Local, MetricSums]:
        actors, rollout, collected = self.collect(shared, local.actors)
        shared, stored, counted = self.learn(shared, local.replay, rollout, collected)
        return shared, Local(actors, stored), counted

    def epoch(
        self, shared: Shared, local: Local, count: jax.Array
    ) -> tuple[Shared, Local, MetricSums]:
        """`count` iterations. The count is traced, so any length is the same program."""
        iterate = jax.jit(self.iterate)

        def body(
            row: int, carry: tuple[Shared, Local, MetricSums]
        ) -> tuple[Shared, Local, MetricSums]:
            shared, local, counted = iterate(*carry[:2])
            return shared, local, jax.tree.map(lambda a, b: a.at[row].set(b), carry[2], counted)

        shapes = jax.eval_shape(iterate, shared, local)[2]
        rows = jax.tree.map(lambda _: jnp.zeros(MAX_ITERATIONS), shapes)
        shared, local, rows = jax.lax.fori_loop(0, count, body, (shared, local, rows))
        return shared, local, sum_over_devices(rows)


def _sum_env_metrics(steps: Transition, metrics: Metrics) -> MetricSums:
    episodes = sum_finite_metrics("train", metrics, where=steps.done & ~steps.diverged)
    return episodes | sum_metrics("train", {"diverged": steps.diverged})

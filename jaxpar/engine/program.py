"""The fused program: roll out, store, draw batches, update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents.base import Agent
from jaxpar.agents.hyperparameters import explaining_traced_settings
from jaxpar.core import counter
from jaxpar.core.batch import EnvBatch, EnvState
from jaxpar.core.collectives import (
    device_count,
    device_index,
    in_any_seed,
    own_env_ids,
    sum_over_devices,
)
from jaxpar.core.precision import with_exact_products
from jaxpar.core.types import Metrics, PyTree, Transition, strongly_typed, zeros_like
from jaxpar.engine.metrics import MetricSums, sum_finite_metrics, sum_metrics
from jaxpar.replay import Replay

MAX_ITERATIONS = 256  # in one call, which gives back the metrics of each


@dataclass(frozen=True)
class Sizes:
    """One iteration, over all devices together."""

    num_envs: int
    rollout_steps: int
    updates: int
    batch_size: int
    """In the replay's rows, which are usually transitions."""
    warmup_iterations: int
    """Iterations that only collect."""

    @property
    def env_steps(self) -> int:
        return self.num_envs * self.rollout_steps


class Shared(NamedTuple):
    """The state that is identical on every device."""

    agent: Agent
    learner: PyTree
    key: jax.Array
    warmup_left: jax.Array
    env_steps: jax.Array
    """A `counter`."""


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
    """One seed's training on one device. On several, its methods run under the device axis."""

    envs: EnvBatch
    replay: Replay
    sizes: Sizes

    @explaining_traced_settings()
    def init(self, agent: Agent, key: jax.Array, env_ids: jax.Array) -> tuple[Shared, Local]:
        """The start of a run. An env's randomness follows its id, whichever device holds it."""
        agent_key, learn_key, reset_key, act_key = jax.random.split(key, 4)
        env, per_env = self.envs.env, jax.vmap(jax.random.fold_in, (None, 0))
        warmup = jnp.int32(self.sizes.warmup_iterations)
        shared = Shared(agent, agent.init(agent_key, env), learn_key, warmup, counter.zero())
        curriculum = jax.tree.map(
            lambda x: jax.lax.broadcast(jnp.asarray(x), env_ids.shape), env.initial_curriculum
        )
        env_state = self.envs.reset(per_env(reset_key, env_ids), strongly_typed(curriculum))
        actors = Actors(env_state, self._explorers(shared, env_ids), per_env(act_key, env_ids))
        stored = jax.eval_shape(
            lambda: agent.observe(shared.learner, self.collect(shared, actors)[1])[1]
        )
        return strongly_typed((shared, Local(actors, self.replay.init(stored))))

    def epoch(
        self, shared: Shared, local: Local, count: jax.Array
    ) -> tuple[Shared, Local, MetricSums]:
        """`count` iterations. The count is traced, so any length is the same program."""
        iterate = jax.jit(self.iterate)

        def body(row: int, carry: tuple[Shared, Local, MetricSums]) -> PyTree:
            shared, local, sums = iterate(*carry[:2])
            return shared, local, jax.tree.map(lambda a, b: a.at[row].set(b), carry[2], sums)

        shapes = jax.eval_shape(iterate, shared, local)[2]
        rows = jax.tree.map(lambda _: jnp.zeros(MAX_ITERATIONS), shapes)
        shared, local, rows = jax.lax.fori_loop(0, count, body, (shared, local, rows))
        return shared, local, sum_over_devices(rows)

    def iterate(self, shared: Shared, local: Local) -> tuple[Shared, Local, MetricSums]:
        actors, rollout, collected = self.collect(shared, local.actors)
        shared, stored, sums = self.learn(shared, local.replay, rollout, collected)
        return shared, Local(actors, stored), sums

    def collect(self, shared: Shared, actors: Actors) -> tuple[Actors, Transition, MetricSums]:
        """An `[env, time]` rollout of the exploring policy, and each env's metrics."""
        env_state, explorers, keys = actors
        if self.replay.episodic:
            env_state = self.envs.reset(env_state.key, env_state.curriculum)
            explorers = self._explorers(shared, own_env_ids(len(keys)))
        (explorers, keys), env_state, steps = self.envs.rollout(
            lambda carry, envs: self.act(shared, carry, envs),
            (explorers, keys),
            env_state,
            self.sizes.rollout_steps,
            counter.value(shared.env_steps),
        )
        rollout, metrics = jax.tree.map(lambda x: x.swapaxes(0, 1), steps[:2])
        sums = jax.vmap(_sum_env_metrics)(rollout, metrics)
        return Actors(env_state, explorers, keys), rollout, sums

    @jax.named_scope("policy")
    @with_exact_products
    def act(self, shared: Shared, carry: PyTree, envs: EnvState) -> tuple[PyTree, ...]:
        explorers, keys = carry
        keys, act_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        actions, explorers, extras = jax.vmap(shared.agent.act, (None, 0, 0, 0, 0))(
            shared.learner, explorers, envs.obs, envs.step == 0, act_keys
        )
        return (explorers, keys), actions, extras

    def learn(
        self, shared: Shared, stored: PyTree, rollout: Transition, collected: MetricSums
    ) -> tuple[Shared, PyTree, MetricSums]:
        """Store what was collected and, after the warm-up, make one iteration's updates."""
        agent = shared.agent
        key, own_key = jax.random.split(shared.key)
        draw_key, update_key = jax.random.split(jax.random.fold_in(own_key, device_index()))
        shared, stored = self.store(self.replay.add, shared, stored, rollout)

        @jax.jit  # so that asking for its shapes does not trace it a second time
        def improve(learner: PyTree, stored: PyTree) -> tuple[PyTree, MetricSums]:
            return self.update(agent, learner, self.draw(stored, draw_key), update_key)

        nothing = zeros_like(jax.eval_shape(improve, shared.learner, stored)[1])
        # The updates hold collectives, so only shared state may decide whether they run.
        learner, sums = jax.lax.cond(
            in_any_seed(shared.warmup_left == 0),
            improve,
            lambda learner, _: (learner, nothing),
            shared.learner,
            stored,
        )
        warmup_left = jnp.maximum(shared.warmup_left - 1, 0)
        env_steps = counter.add(shared.env_steps, self.sizes.env_steps)
        shared = Shared(agent, learner, key, warmup_left, env_steps)
        return shared, stored, jax.tree.map(jnp.sum, collected) | sums

    def store(
        self, add: Callable[..., PyTree], shared: Shared, stored: PyTree, steps: Transition
    ) -> tuple[Shared, PyTree]:
        """Show the agent some `[env, time]` steps, and keep them with the replay's `add`."""
        learner, steps = shared.agent.observe(shared.learner, steps)
        stored = add(stored, steps)
        if (relabelled := self.replay.in_hindsight(stored, steps)) is not None:
            learner = shared.agent.update_statistics(learner, relabelled)
        return shared._replace(learner=learner), stored

    def preload(
        self, add: Callable[..., PyTree], shared: Shared, local: Local, rollouts: Transition
    ) -> tuple[Shared, Local]:
        """Store a dataset, as `[env, rollout, time]`."""
        (shared, stored), _ = jax.lax.scan(
            lambda carry, steps: (self.store(add, *carry, steps), None),
            (shared, local.replay),
            jax.tree.map(lambda x: x.swapaxes(0, 1), rollouts),
        )
        return shared, local._replace(replay=stored)

    @jax.named_scope("replay")
    def draw(self, stored: PyTree, key: jax.Array) -> PyTree:
        """This device's share of one iteration's batches."""
        share = self.sizes.batch_size // device_count()
        return self.replay.batches(stored, key, self.sizes.updates, share)

    @jax.named_scope("update")
    @explaining_traced_settings()
    def update(
        self, agent: Agent, learner: PyTree, batches: PyTree, key: jax.Array
    ) -> tuple[PyTree, MetricSums]:
        keys = jax.random.split(key, self.sizes.updates)
        learner, metrics = jax.lax.scan(
            lambda learner, inputs: agent.update(learner, *inputs), learner, (batches, keys)
        )
        return learner, sum_metrics("learn", metrics)

    def _explorers(self, shared: Shared, env_ids: jax.Array) -> PyTree:
        def explorer(index: jax.Array) -> PyTree:
            return shared.agent.init_explorer(shared.learner, index, self.sizes.num_envs)

        return jax.vmap(explorer)(env_ids)


def _sum_env_metrics(steps: Transition, metrics: Metrics) -> MetricSums:
    episodes = sum_finite_metrics("train", metrics, where=steps.done & ~steps.diverged)
    return episodes | sum_metrics("train", {"diverged": steps.diverged})

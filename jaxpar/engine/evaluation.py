"""Scoring the deterministic policy."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpar.agents.base import Agent
from jaxpar.core.batch import Act, EnvBatch, EnvState
from jaxpar.core.collectives import max_over_devices, sum_over_devices
from jaxpar.core.env import BaseEnv
from jaxpar.core.precision import with_exact_products
from jaxpar.core.types import PyTree, select
from jaxpar.engine.devices import pmap_over_seeds, shard
from jaxpar.engine.metrics import MetricSums, means, sum_finite_metrics
from jaxpar.engine.seeds import unstack


class Evaluator:
    """Plays exactly `episodes` episodes for each seed. Its arguments start with the seed axis."""

    def __init__(self, env: BaseEnv, devices: Sequence[Any], episodes: int):
        envs = self._envs = env.make_batch()
        devices = devices[: envs.max_devices]
        rounds = -(-episodes // envs.max_evaluated)
        each = -(-episodes // rounds)
        each += -each % len(devices)
        self._rounds = [start + shard(each, devices) for start in range(0, episodes, each)]

        def play(agent: Agent, params: PyTree, key: jax.Array, ids: jax.Array) -> MetricSums:
            return play_episodes(envs, agent, params, key, ids, episodes)

        self._play = pmap_over_seeds(
            play, devices, ("shared", "shared", "shared", "sharded"), "shared"
        )

    def lower(self, agents: Agent, params: PyTree, keys: np.ndarray) -> jax.stages.Lowered:
        """Once this is compiled, so is the call with the same arguments."""
        return self._play.lower(agents, params, keys, self._rounds[0])

    def __call__(self, agents: Agent, params: PyTree, keys: np.ndarray) -> list[dict[str, float]]:
        sums = [jax.device_get(self._play(agents, params, keys, ids)) for ids in self._rounds]
        self._envs.raise_faults()
        rows = jax.tree.map(lambda *rounds: np.stack(rounds, axis=1), *sums)
        return [means(own) for own in unstack(rows)]


def play_episodes(
    envs: EnvBatch, agent: Agent, params: PyTree, key: jax.Array, ids: jax.Array, episodes: int
) -> MetricSums:
    """Each id below `episodes` has an env of its own, so short episodes are not favoured.

    One that diverges is a failure. Each step that it lost counts as the worst step of all these
    episodes, or as 0 if that is less, and the task's other metrics leave it out.
    """
    step = with_exact_products(lambda obs, memory: agent.policy_step(params, obs, memory))
    act, memory = acting(step, agent.initial_memory(params), len(ids))
    env_state = envs.reset(jax.vmap(jax.random.fold_in, (None, 0))(key, ids))
    _, _, (steps, metrics, _) = envs.rollout(act, memory, env_state, envs.env.horizon)
    playing = (jnp.cumsum(steps.done, axis=0) == steps.done) & (ids < episodes)
    lost = steps.diverged * (envs.env.horizon + 1 - metrics["length"])
    metrics["return"] -= lost * max_over_devices((-steps.reward).max(where=playing, initial=0))
    for name in metrics.keys() - {"return", "length", "success"}:
        metrics[name] = jnp.where(steps.diverged, jnp.nan, metrics[name])
    metrics["diverged"] = steps.diverged
    return sum_over_devices(sum_finite_metrics("eval", metrics, where=playing & steps.done))


def acting(step: Callable[..., Any], initial_memory: PyTree, count: int) -> tuple[Act, PyTree]:
    """A policy's `step` for a rollout of `count` envs, and the carry that it starts with."""

    def act(memory: PyTree, envs: EnvState) -> tuple[PyTree, jax.Array, None]:
        actions, memory = jax.vmap(step)(envs.obs, select(envs.step == 0, start, memory))
        return memory, actions, None

    start = jax.tree.map(lambda x: jax.lax.broadcast(x, (count,)), initial_memory)
    return act, start

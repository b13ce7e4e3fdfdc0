"""Scoring the deterministic policy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpar.agents.base import Agent
from jaxpar.core.batch import EnvBatch, EnvState
from jaxpar.core.collectives import max_over_devices, sum_over_devices
from jaxpar.core.env import Env
from jaxpar.core.precision import with_exact_products
from jaxpar.core.types import PyTree
from jaxpar.engine.devices import pmap_over_seeds, shard
from jaxpar.engine.metrics import MetricSums, means, sum_finite_metrics
from jaxpar.engine.seeds import unstack
from jaxpar.envs.hosted_batch import batch_of


class Evaluator:
    """Plays exactly `episodes` episodes for each seed. Its arguments start with the seed axis."""

    def __init__(self, env: Env, devices: Sequence[Any], episodes: int):
        envs = self._envs = batch_of(env)
        rounds = -(-episodes // envs.max_evaluated)
        each = -(-episodes // rounds)
        each += -each % len(devices)
        self._rounds = [start + shard(each, devices) for start in range(0, episodes, each)]

        def play(agent: Agent, params: PyTree, key: jax.Array, ids: jax.Array) -> MetricSums:
            policy = with_exact_products(functools.partial(agent.policy, params))
            return _play(envs, policy, key, ids, ids < episodes)

        self._play = pmap_over_seeds(
            play, devices, ("shared", "shared", "shared", "sharded"), "shared"
        )

    def lower(self, agents: Agent, params: PyTree, keys: np.ndarray) -> jax.stages.Lowered:
        """Once this is compiled, so is the call with the same arguments."""
        return self._play.lower(agents, params, keys, self._rounds[0])

    def __call__(self, agents: Agent, params: PyTree, keys: np.ndarray) -> list[dict[str, float]]:
        tallies = [jax.device_get(self._play(agents, params, keys, ids)) for ids in self._rounds]
        self._envs.raise_faults()
        rows = jax.tree.map(lambda *rounds: np.stack(rounds, axis=1), *tallies)
        return [means(own) for own in unstack(rows)]


def _play(
    envs: EnvBatch,
    policy: Callable[[PyTree], jax.Array],
    key: jax.Array,
    episode_ids: jax.Array,
    counted: jax.Array,
) -> MetricSums:
    """Each episode has an env of its own, so short ones are not favoured.

    One that diverges is a failure. Each step that it lost counts as the worst step of all these
    episodes, or as 0 if that is less, and the task's other metrics leave it out.
    """

    def step(carry: tuple[EnvState, jax.Array], _: None) -> tuple[PyTree, PyTree]:
        env_state, playing = carry
        env_state, transition, metrics = envs.step(env_state, jax.vmap(policy)(env_state.obs))
        cost = (-transition.reward).max(where=playing, initial=0)
        seen = metrics, playing & transition.done, transition.diverged, cost
        return (env_state, playing & ~transition.done), seen

    env_state = envs.reset(jax.vmap(jax.random.fold_in, (None, 0))(key, episode_ids))
    _, (metrics, ended, diverged, costs) = jax.lax.scan(
        step, (env_state, jnp.asarray(counted)), length=envs.env.horizon
    )
    lost = diverged * (envs.env.horizon + 1 - metrics["length"])
    metrics["return"] -= lost * max_over_devices(costs.max())
    for name in metrics.keys() - {"return", "length", "success"}:
        metrics[name] = jnp.where(diverged, jnp.nan, metrics[name])
    return sum_over_devices(
        sum_finite_metrics("eval", metrics | {"diverged": diverged}, where=ended)
    )

"""Scoring the deterministic policy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpar.core.agent import Agent
from jaxpar.core.collectives import sum_over_devices
from jaxpar.core.env import Env
from jaxpar.core.types import Metrics, PyTree
from jaxpar.engine.batched import VmappedEnv, Worlds
from jaxpar.engine.devices import deal, spread
from jaxpar.engine.hosted_batch import batch_of
from jaxpar.engine.seeds import unstack
from jaxpar.engine.tally import Tally, means, tally


class Evaluator:
    """Plays exactly `episodes` episodes for each seed. Its arguments start with the seed axis."""

    def __init__(self, env: Env, devices: Sequence[Any], episodes: int):
        envs = self._envs = batch_of(env)
        rounds = -(-episodes // envs.max_evaluated)
        each = -(-episodes // rounds)
        each += -each % len(devices)
        self._rounds = [start + deal(each, devices) for start in range(0, episodes, each)]

        def play(agent: Agent, params: PyTree, key: jax.Array, ids: jax.Array) -> Tally:
            return _play(envs, functools.partial(agent.policy, params), key, ids, ids < episodes)

        self._play = spread(play, devices, ("shared", "shared", "shared", "dealt"), "shared")

    def lower(self, agents: Agent, params: PyTree, keys: np.ndarray) -> jax.stages.Lowered:
        """Once this is compiled, so is the call with the same arguments."""
        return self._play.lower(agents, params, keys, self._rounds[0])

    def __call__(self, agents: Agent, params: PyTree, keys: np.ndarray) -> list[dict[str, float]]:
        tallies = [jax.device_get(self._play(agents, params, keys, ids)) for ids in self._rounds]
        self._envs.raise_faults()
        rows = jax.tree.map(lambda *rounds: np.stack(rounds, axis=1), *tallies)
        return [means(own) for own in unstack(rows)]


def _play(
    envs: VmappedEnv,
    policy: Callable[[PyTree], jax.Array],
    key: jax.Array,
    episode_ids: jax.Array,
    counted: jax.Array,
) -> Tally:
    """Each episode has an env of its own, so short ones are not favoured.

    One that diverges counts as a failure, with the return that it had.
    """

    def step(carry: tuple[Worlds, jax.Array], _: None) -> tuple[PyTree, tuple[Metrics, jax.Array]]:
        worlds, playing = carry
        worlds, transition, metrics = envs.step(worlds, jax.vmap(policy)(worlds.obs))
        metrics = {**metrics, "diverged": transition.diverged}
        return (worlds, playing & ~transition.done), (metrics, playing & transition.done)

    worlds = envs.reset(jax.vmap(jax.random.fold_in, (None, 0))(key, episode_ids))
    _, (metrics, ended) = jax.lax.scan(
        step, (worlds, jnp.asarray(counted)), length=envs.env.horizon
    )
    return sum_over_devices(tally("eval", metrics, where=ended))

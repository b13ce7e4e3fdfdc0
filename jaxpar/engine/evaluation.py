"""Scoring the deterministic policy."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxpar.core.collectives import sum_over_devices
from jaxpar.core.types import Metrics, PyTree
from jaxpar.engine.batched import VmappedEnv, Worlds
from jaxpar.engine.tally import Tally, tally


def play_episodes(
    envs: VmappedEnv,
    policy: Callable[[PyTree], jax.Array],
    key: jax.Array,
    episode_ids: jax.Array,
    episodes: jax.Array | int,
) -> Tally:
    """Play one episode for each id, and count those below `episodes`. Runs under the device axis.

    Each episode has an env of its own, so short ones are not favoured. One that diverges counts
    as a failure, with the return that it had.
    """

    def step(carry: tuple[Worlds, jax.Array], _: None) -> tuple[PyTree, tuple[Metrics, jax.Array]]:
        worlds, playing = carry
        worlds, transition, metrics = envs.step(worlds, jax.vmap(policy)(worlds.obs))
        metrics = {**metrics, "diverged": transition.diverged}
        return (worlds, playing & ~transition.done), (metrics, playing & transition.done)

    worlds = envs.reset(jax.vmap(jax.random.fold_in, (None, 0))(key, episode_ids))
    start = (worlds, jnp.asarray(episode_ids < episodes))
    _, (metrics, ended) = jax.lax.scan(step, start, length=envs.env.horizon)
    return sum_over_devices(tally("eval", metrics, where=ended))

"""Andrychowicz et al., "Hindsight Experience Replay", 2017, applied as a batch is drawn."""

from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxpar.core.env import GoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, Transition, select
from jaxpar.replay.ring import Ring, Slots

Strategy: TypeAlias = Literal["future", "final", "episode", "off"]


def relabel(
    env: GoalEnv, ring: Ring, slots: Slots, strategy: Strategy, share: float, key: jax.Array
) -> Transition:
    """The transitions at `slots`, a `share` of them with a goal that their episode achieved."""
    time_key, coin_key = jax.random.split(key)
    start, end = ring.episode_of(slots)
    earliest = {"future": slots.time, "final": end - 1, "episode": start}[strategy]
    time = jax.random.randint(time_key, end.shape, earliest, end)
    achieved = ring.read(ring.data.next_obs[ACHIEVED], Slots(slots.env, time))

    batch = ring.read(ring.data, slots)
    chosen = jax.random.bernoulli(coin_key, share, end.shape)
    goal = select(chosen, achieved, batch.obs[DESIRED])
    verdict = jax.vmap(env.judge)(batch.next_obs[ACHIEVED], goal, batch.info)
    return batch._replace(
        obs={**batch.obs, DESIRED: goal},
        next_obs={**batch.next_obs, DESIRED: goal},
        reward=jnp.asarray(verdict.reward, batch.reward.dtype),
        terminated=verdict.terminated,
    )

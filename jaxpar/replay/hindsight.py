"""Andrychowicz et al., "Hindsight Experience Replay", 2017, applied as a batch is drawn."""

from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxpar.core.env import GoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, Transition, select
from jaxpar.replay.ring import Ring, Slots

Strategy: TypeAlias = Literal["future", "final", "episode", "off"]


def choose_goals(
    ring: Ring, slots: Slots, strategy: Strategy, share: float, key: jax.Array
) -> jax.Array:
    """For a `share` of `slots` a goal that their episode achieved, and for the rest their own."""
    time_key, coin_key = jax.random.split(key)
    start, end = ring.episode_of(slots)
    earliest = {"future": slots.time, "final": end - 1, "episode": start}[strategy]
    time = jax.random.randint(time_key, end.shape, earliest, end)
    achieved = ring.read(ring.data.next_obs[ACHIEVED], Slots(slots.env, time))
    chosen = jax.random.bernoulli(coin_key, share, end.shape)
    return select(chosen, achieved, ring.read(ring.data.obs[DESIRED], slots))


def relabel(env: GoalEnv, steps: Transition, goal: jax.Array) -> Transition:
    """Some steps as they would have been with `goal`."""

    def one(step: Transition) -> Transition:
        verdict = env.judge(step.next_obs[ACHIEVED], goal, step.info)
        return step._replace(
            obs={**step.obs, DESIRED: goal},
            next_obs={**step.next_obs, DESIRED: goal},
            reward=jnp.asarray(verdict.reward, step.reward.dtype),
            terminated=verdict.terminated,
        )

    return jax.vmap(one)(steps)

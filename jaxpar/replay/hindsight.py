"""Andrychowicz et al., "Hindsight Experience Replay", 2017, applied as a batch is drawn."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxpar.core.env import BaseGoalEnv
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


def relabeller(env: BaseGoalEnv, ring: Ring) -> Callable[[Transition, jax.Array], Transition]:
    """The function from a step and a goal to that step as it would have been with that goal."""
    wins = None if env.judges_termination else _winning(ring)

    def relabel(step: Transition, goal: jax.Array) -> Transition:
        verdict = env.judge(step.next_obs[ACHIEVED], goal, step.info)
        reward, terminated = jnp.asarray(verdict.reward, step.reward.dtype), verdict.terminated
        if wins:
            # Any other end, such as a crash, has nothing to do with the goal. It keeps its reward,
            # since `compute_reward` may leave out its penalty, and crashing would then pay.
            failed = step.terminated & ~wins(step.reward)
            reward = jnp.where(failed, step.reward, reward)
            terminated = wins(reward) | failed
        return step._replace(
            obs={**step.obs, DESIRED: goal},
            next_obs={**step.next_obs, DESIRED: goal},
            reward=reward,
            terminated=terminated,
        )

    return relabel


def _winning(ring: Ring) -> Callable[[jax.Array], jax.Array]:
    """Tells the rewards that are so high that every stored step with one ended its episode."""
    reward, ended = ring.data.reward, ring.data.terminated
    written = jnp.arange(ring.capacity) < ring.size[:, None]
    best_unfinished = reward.max(where=written & ~ended, initial=-jnp.inf)
    least = reward.min(where=ended & (reward > best_unfinished), initial=jnp.inf)
    # Until a sparse reward first comes nothing tells, and most such tasks do end on success.
    unrewarded = jnp.all((reward == best_unfinished) | ended, where=written) & (least == jnp.inf)
    return lambda other: jnp.where(unrewarded, other > best_unfinished, other >= least)

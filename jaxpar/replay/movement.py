"""Favouring the episodes in which the achieved goal moved.

An episode that leaves its object alone relabels into "do nothing and succeed", and early in
training nearly all of them do. Zhao and Tresp ("Energy-Based Hindsight Experience
Prioritization", 2018) weigh episodes by the object's energy. This rule needs no such model: it
counts the steps on which the achieved goal moved, inside the region of the task's own goals.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.env import GoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, Transition
from jaxpar.replay.ring import Ring, Slots, Span, draw_by_weight

MIN_MOVE = 0.01  # of the region's diagonal, in one step


class Region(NamedTuple):
    """For each env, the box around the goals that it was set and those that it started at."""

    low: jax.Array
    high: jax.Array

    @classmethod
    def create(cls, rollout: Transition) -> "Region":
        envs, _, *shape = rollout.obs[DESIRED].shape
        return cls(jnp.full((envs, *shape), jnp.inf), jnp.full((envs, *shape), -jnp.inf))

    def grow(self, rollout: Transition) -> "Region":
        points = jnp.concatenate([rollout.obs[DESIRED], rollout.obs[ACHIEVED]], 1, jnp.float32)
        kept = jnp.tile((rollout.step == 0) & ~rollout.diverged, 2)
        kept = jnp.expand_dims(kept, range(2, points.ndim))
        return Region(
            jnp.minimum(self.low, points.min(axis=1, where=kept, initial=jnp.inf)),
            jnp.maximum(self.high, points.max(axis=1, where=kept, initial=-jnp.inf)),
        )


def moved(env: GoalEnv, region: Region, steps: Transition) -> jax.Array:
    """Which of some `[env, time]` steps moved the achieved goal where it matters."""
    low, high = region.low.min(axis=0), region.high.max(axis=0)

    def one(step: Transition) -> jax.Array:
        before, after = step.obs[ACHIEVED], step.next_obs[ACHIEVED]
        distance = jnp.linalg.norm(jnp.float32(after) - jnp.float32(before))
        # The task's own tolerance says what is in the region, and a cube on the floor is not.
        inside = env.judge(after, jnp.clip(after, low, high).astype(after.dtype), step.info).success
        return inside & (distance > MIN_MOVE * jnp.linalg.norm(high - low))

    return jax.vmap(jax.vmap(one))(steps)


def draw_lead_ups(
    ring: Ring, span: Span, marks: jax.Array, key: jax.Array, count: int
) -> tuple[Slots, jax.Array]:
    """Slots at or before a marked step of their episode, and whether any step is marked."""
    mark_key, time_key = jax.random.split(key)
    marks &= span.mask(ring.capacity)
    index, _ = draw_by_weight(mark_key, marks.ravel(), count)
    marked = Slots(*jnp.divmod(index, ring.capacity))
    start, _ = ring.episode_of(marked)
    time = jax.random.randint(time_key, (count,), start, marked.time + 1)
    return Slots(marked.env, time), marks.any()

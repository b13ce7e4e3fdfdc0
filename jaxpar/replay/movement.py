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
from jaxpar.replay.ring import Ring, Slots, Span, count_before, draw_by_weight, write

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


class Moves(NamedTuple):
    """Running counts of moves beside a ring, so that a draw's cost does not follow its capacity.

    The counts may overflow: only their differences are used.
    """

    region: Region
    before: jax.Array
    """As `[env, capacity]`: how many moves the env had made before the step in that slot."""
    total: jax.Array

    @classmethod
    def create(cls, ring: Ring, rollout: Transition) -> "Moves":
        return cls(Region.create(rollout), jnp.zeros_like(ring.lengths), jnp.zeros_like(ring.head))

    def add(self, env: GoalEnv, ring: Ring, rollout: Transition) -> "Moves":
        """Count the moves of a rollout that is about to be added to `ring`."""
        region, kept = self.region.grow(rollout), ~rollout.diverged
        marks = kept & moved(env, region, rollout)
        counts = self.total[:, None] + count_before(marks)
        before = write(self.before, kept, ring.next_times(kept), counts)
        return Moves(region, before, self.total + marks.sum(axis=1))

    def draw_lead_ups(
        self, ring: Ring, span: Span, key: jax.Array, count: int
    ) -> tuple[Slots, jax.Array]:
        """Slots at or before a move of their episode, and whether `span` holds any move."""
        move_key, time_key = jax.random.split(key)
        envs, end = jnp.arange(ring.head.size), span.start + span.size
        first = ring.read(self.before, Slots(envs, span.start))
        last = jnp.where(end == ring.head, self.total, ring.read(self.before, Slots(envs, end)))
        env, nth = draw_by_weight(move_key, last - first, count)
        base, end = first[env], end[env]

        def bisect(time: jax.Array, stride: jax.Array) -> tuple[jax.Array, None]:
            later = time + stride
            passed = ring.read(self.before, Slots(env, later)) - base
            return jnp.where((later < end) & (passed <= nth), later, time), None

        strides = 2 ** jnp.arange(ring.capacity.bit_length())[::-1]
        move_time, _ = jax.lax.scan(bisect, span.start[env], strides)
        start, _ = ring.episode_of(Slots(env, move_time))
        time = jax.random.randint(time_key, (count,), start, move_time + 1)
        return Slots(env, time), (last != first).any()

"""Favouring the episodes in which the achieved goal moved.

An episode that leaves its object alone relabels into "do nothing and succeed", and early in
training nearly all of them do. Zhao and Tresp ("Energy-Based Hindsight Experience
Prioritization", 2018) weigh episodes by the object's energy. This rule needs no such model: it
counts the steps on which the achieved goal moved, inside the region of the task's own goals.
Moves far from where episodes start, such as a cube's in the air, are rare and can count for more.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.env import BaseGoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, Transition
from jaxpar.replay.ring import Ring, Slots, Span, count_before, draw_by_weight, write

MIN_MOVE = 0.01  # of the region's diagonal, in one step
MIN_DEPARTURE = 0.03  # of that diagonal, from where episodes start
START_EPISODES = 8  # of each env, that show where episodes start


class Region(NamedTuple):
    """For each env, a box around some goals."""

    low: jax.Array
    high: jax.Array

    @classmethod
    def create(cls, rollout: Transition) -> "Region":
        envs, _, *shape = rollout.obs[DESIRED].shape
        return cls(jnp.full((envs, *shape), jnp.inf), jnp.full((envs, *shape), -jnp.inf))

    @classmethod
    def around(cls, points: jax.Array, kept: jax.Array) -> "Region":
        """Around the `[env, time]` points that `kept` marks."""
        points, kept = jnp.float32(points), jnp.expand_dims(kept, range(2, points.ndim))
        return cls(
            points.min(axis=1, where=kept, initial=jnp.inf),
            points.max(axis=1, where=kept, initial=-jnp.inf),
        )

    def join(self, other: "Region") -> "Region":
        return Region(jnp.minimum(self.low, other.low), jnp.maximum(self.high, other.high))

    def nearest(self, point: jax.Array) -> jax.Array:
        """The point closest to `point` in the box around all envs' boxes."""
        return jnp.clip(point, self.low.min(axis=0), self.high.max(axis=0))

    @property
    def diagonal(self) -> jax.Array:
        return jnp.linalg.norm(self.high.max(axis=0) - self.low.min(axis=0))


def count_moves(
    env: BaseGoalEnv, region: Region, starts: Region, far_weight: int, steps: Transition
) -> jax.Array:
    """What each of some `[env, time]` steps counts for: 0, 1 or `far_weight`."""

    def one(step: Transition) -> jax.Array:
        before, after = step.obs[ACHIEVED], step.next_obs[ACHIEVED]
        distance, within = jnp.linalg.norm(jnp.float32(after) - before), region.nearest(after)
        # The task's own tolerance says what is in the region, and a cube on the floor is not.
        inside = env.judge(after, within.astype(after.dtype), step.info).success
        far = jnp.linalg.norm(within - starts.nearest(within)) > MIN_DEPARTURE * region.diagonal
        return (inside & (distance > MIN_MOVE * region.diagonal)) * jnp.where(far, far_weight, 1)

    return jax.vmap(jax.vmap(one))(steps)


def _stored_starts(ring: Ring, slots: int) -> Region:
    stored = ring.data.step[:, :slots]
    written = jnp.arange(stored.shape[1]) < ring.size[:, None]
    return Region.around(ring.data.obs[ACHIEVED][:, :slots], written & (stored == 0))


class MotionCounts(NamedTuple):
    """Running counts of moves beside a ring, so that a draw's cost does not follow its capacity.

    The counts may overflow: only their differences are used.
    """

    region: Region
    """Around the goals that each env was set and those that it started at."""
    before: jax.Array
    """As `[env, capacity]`: how many moves the env had made before the step in that slot."""
    total: jax.Array

    @classmethod
    def create(cls, ring: Ring, rollout: Transition) -> "MotionCounts":
        return cls(Region.create(rollout), jnp.zeros_like(ring.lengths), jnp.zeros_like(ring.head))

    def add(
        self, env: BaseGoalEnv, ring: Ring, rollout: Transition, far_weight: int
    ) -> "MotionCounts":
        """Count the moves of a rollout that is about to be added to `ring`."""
        kept = ~rollout.diverged
        starts, goals = (
            Region.around(rollout.obs[part], kept & (rollout.step == 0))
            for part in (ACHIEVED, DESIRED)
        )
        region = self.region.join(starts).join(goals)
        starts = starts.join(_stored_starts(ring, START_EPISODES * env.horizon))
        marks = kept * count_moves(env, region, starts, far_weight, rollout)
        counts = self.total[:, None] + count_before(marks)
        before = write(self.before, kept, ring.next_times(kept), counts)
        return MotionCounts(region, before, self.total + marks.sum(axis=1))

    def draw_pre_motion_steps(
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

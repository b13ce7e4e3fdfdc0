"""A ring of transitions for each env, written in place, that knows where episodes end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.types import PyTree, Transition


class Slots(NamedTuple):
    """Places in a ring."""

    env: jax.Array
    time: jax.Array


class Ring(NamedTuple):
    """Each env has a cursor of its own, because diverged steps are left out."""

    data: Transition
    """As `[env, capacity]`."""
    lengths: jax.Array
    """At the slot of each finished episode's first step, the number of its steps."""
    head: jax.Array
    """The next slot to write."""
    size: jax.Array
    unfinished: jax.Array
    """How many of the newest steps belong to an episode that is still going."""

    @classmethod
    def create(cls, rollout: Transition, capacity: int) -> "Ring":
        envs = rollout.step.shape[0]
        data = jax.tree.map(lambda x: jnp.zeros((envs, capacity, *x.shape[2:]), x.dtype), rollout)
        cursor = jnp.zeros(envs, jnp.int32)
        return cls(data, jnp.zeros((envs, capacity), jnp.int32), cursor, cursor, cursor)

    @property
    def capacity(self) -> int:
        return self.lengths.shape[1]

    def add(self, rollout: Transition) -> "Ring":
        kept = ~rollout.diverged
        time = self.next_times(kept)
        data = write(self.data, kept, time, rollout)
        # An episode that diverges ends at the step before.
        length = rollout.step + kept
        lengths = write(self.lengths, rollout.done & (length > 0), time - rollout.step, length)
        added = kept.sum(axis=1)
        return Ring(
            data,
            lengths,
            head=(self.head + added) % self.capacity,
            size=jnp.minimum(self.size + added, self.capacity),
            unfinished=jnp.where(rollout.done[:, -1], 0, length[:, -1]),
        )

    def next_times(self, kept: jax.Array) -> jax.Array:
        """Where `add` puts each of the `[env, time]` steps that `kept` marks."""
        return self.head[:, None] + count_before(kept)

    def read(self, arrays: PyTree, slots: Slots) -> PyTree:
        """The values at `slots` of some `[env, capacity]` arrays. Times wrap around."""
        return jax.tree.map(lambda x: x[slots.env, slots.time % self.capacity], arrays)

    def episode_of(self, slots: Slots) -> tuple[jax.Array, jax.Array]:
        """The first time of the episodes that hold `slots`, and the time just after their last."""
        start = slots.time - self.read(self.data.step, slots)
        return start, start + self.read(self.lengths, Slots(slots.env, start))

    def everything(self) -> "Span":
        return Span(self.head - self.size, self.size)

    def whole_episodes(self, horizon: int) -> "Span":
        """The steps whose episode has ended and has not begun to be overwritten."""
        intact = jnp.minimum(self.size, self.capacity - (horizon - 1))
        return Span(self.head - intact, intact - self.unfinished)


class Span(NamedTuple):
    """A run of consecutive slots in each env's ring."""

    start: jax.Array
    size: jax.Array

    def draw(self, key: jax.Array, count: int) -> Slots:
        """Slots drawn uniformly from all envs' runs together."""
        env, offset = draw_by_weight(key, self.size, count)
        return Slots(env, self.start[env] + offset)


def write(arrays: PyTree, where: jax.Array, time: jax.Array, new: PyTree) -> PyTree:
    """Some `[env, capacity]` arrays with the `[env, time]` values that `where` marks put in."""

    def write_one(array: jax.Array, new: jax.Array) -> jax.Array:
        envs, capacity = array.shape[:2]
        slot = jnp.where(where, time % capacity, capacity)  # Past the end, a value is dropped.
        return array.at[jnp.arange(envs)[:, None], slot].set(new, mode="drop")

    return jax.tree.map(write_one, arrays, new)


def count_before(marks: jax.Array) -> jax.Array:
    """At each of some `[env, time]` steps, the sum of the earlier marks."""
    return jnp.cumsum(marks, axis=1) - marks


def draw_by_weight(key: jax.Array, weights: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Indices drawn in proportion to whole `weights`, each with a number below its weight."""
    ends = jnp.cumsum(weights, dtype=jnp.int32)
    ticket = jax.random.randint(key, (count,), 0, ends[-1])
    index = jnp.searchsorted(ends, ticket, side="right")
    return index, ticket - ends[index] + weights[index]

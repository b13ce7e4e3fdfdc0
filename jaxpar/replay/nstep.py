"""Samples that span several steps. They are joined after relabelling, which moves their ends."""

import jax
import jax.numpy as jnp

from jaxpar.core.types import Sample, Transition
from jaxpar.replay.ring import Ring, Slots


def windows(ring: Ring, slots: Slots, length: int) -> tuple[Transition, jax.Array]:
    """The `[slot, length]` steps that start at `slots`, and which carry on the same episode."""
    offsets = jnp.arange(length)
    window = Slots(slots.env[:, None], slots.time[:, None] + offsets)
    steps = ring.read(ring.data, window)
    written = window.time < ring.head[window.env]
    return steps, (offsets == 0) | written & (steps.step == steps.step[:, :1] + offsets)


def join(steps: Transition, follows: jax.Array) -> Sample:
    """One window as a sample, which stops at the episode's end or the first termination."""
    after_termination = jnp.roll(steps.terminated, 1).at[0].set(False)
    counted = jnp.cumsum(~follows | after_termination) == 0
    span = counted.sum()
    first, last = (jax.tree.map(lambda x, at=at: x[at], steps) for at in (0, span - 1))
    rewards = jnp.where(counted, steps.reward, 0.0)
    return Sample(first.obs, first.action, rewards, span, last.next_obs, last.terminated)

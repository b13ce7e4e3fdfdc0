"""Rewards in units of their own, so that learning does not depend on the task's.

A critic learns `(value - baseline) / scale`. Taking `baseline` off every value is potential-based
shaping (Ng et al., 1999), so the best policy stays the same, also where episodes terminate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpar.agents.normalizer import Normalizer
from jaxpar.core.collectives import max_over_devices
from jaxpar.core.types import Sample, Transition


class RewardStats(NamedTuple):
    moments: Normalizer
    """Of a step's reward, and of whether it terminated."""
    range: jax.Array
    """The least and the greatest reward."""

    @classmethod
    def create(cls) -> "RewardStats":
        return cls(Normalizer.create(2), jnp.finfo(jnp.float32).max * jnp.array([1.0, -1.0]))

    def observe(self, steps: Transition) -> "RewardStats":
        reward, kept = steps.reward.ravel(), ~steps.diverged.ravel()
        moments = self.moments.update(jnp.stack([reward, steps.terminated.ravel()], 1), kept)
        least = -max_over_devices((-reward).max(where=kept, initial=-self.range[0]))
        most = max_over_devices(reward.max(where=kept, initial=self.range[1]))
        return RewardStats(moments, jnp.stack([least, most]))

    def units(self, gamma: ArrayLike, normalize: bool) -> "ValueUnits":
        """The baseline is the mean state's value, and the scale the spread of its TD error."""
        (reward, ending), spread = self.moments.mean, jnp.sqrt(self.moments.variance[0])
        baseline = reward / (1 - gamma * (1 - ending))
        scale = jnp.hypot(spread, gamma * baseline * jnp.sqrt(ending * (1 - ending)))
        varies = scale > 1e-6 * abs(reward)  # by more than rounding
        scale = jnp.where(varies, scale, jnp.where(reward == 0, 1, abs(reward)))
        # After a termination every reward is 0.
        with_zero = jnp.array([jnp.minimum(self.range[0], 0), jnp.maximum(self.range[1], 0)])
        bounds = jnp.where(ending > 0, with_zero, self.range) / (1 - gamma)
        if not normalize:
            baseline, scale = jnp.zeros(()), jnp.ones(())
        return ValueUnits(gamma, baseline, scale, bounds)


class ValueUnits(NamedTuple):
    gamma: ArrayLike
    baseline: jax.Array
    scale: jax.Array
    bounds: jax.Array
    """The least and the greatest value that the rewards allow, in the task's units."""

    def reward(self, reward: jax.Array, terminated: jax.Array) -> jax.Array:
        kept = (1 - self.gamma) * self.baseline
        return (reward - kept - terminated * self.gamma * self.baseline) / self.scale

    def batch(self, batch: Sample) -> Sample:
        left = batch.span[:, None] - jnp.arange(batch.rewards.shape[1])
        rewards = self.reward(batch.rewards, batch.terminated[:, None] & (left == 1))
        return batch._replace(rewards=jnp.where(left > 0, rewards, 0.0))

    def clip(self, target: jax.Array) -> jax.Array:
        """Keep a target within the bounds (Andrychowicz et al., 2017)."""
        return jnp.clip(target, *(self.bounds - self.baseline) / self.scale)

    def to_task(self, value: jax.Array) -> jax.Array:
        return self.baseline + self.scale * value

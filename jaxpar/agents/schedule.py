"""A straight-line schedule over env steps. It counts down and stops, so it cannot overflow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpar.core.collectives import sum_over_devices
from jaxpar.core.types import Transition


class Schedule(NamedTuple):
    length: jax.Array
    left: jax.Array

    @classmethod
    def create(cls, length: int) -> "Schedule":
        return cls(jnp.int32(length), jnp.int32(length))

    def after(self, rollout: Transition) -> "Schedule":
        steps = sum_over_devices(jnp.sum(~rollout.diverged))
        return self._replace(left=jnp.maximum(self.left - steps, 0))

    def between(self, first: ArrayLike, last: ArrayLike) -> jax.Array:
        share = self.left / self.length
        return share * first + (1 - share) * last

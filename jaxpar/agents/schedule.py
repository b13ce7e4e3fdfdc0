"""A straight-line schedule over env steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpar.core import counter
from jaxpar.core.collectives import sum_over_devices
from jaxpar.core.types import Transition


class Schedule(NamedTuple):
    steps: jax.Array

    @classmethod
    def create(cls) -> "Schedule":
        return cls(counter.zero())

    def after(self, rollout: Transition) -> "Schedule":
        return Schedule(counter.add(self.steps, sum_over_devices(jnp.sum(~rollout.diverged))))

    def between(self, first: ArrayLike, last: ArrayLike, length: int) -> jax.Array:
        done = jnp.minimum(counter.value(self.steps) / float(length), 1)
        return (1 - done) * first + done * last

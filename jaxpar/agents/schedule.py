"""The env steps that an agent has seen, for its schedules."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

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

    def share_of(self, length: int) -> jax.Array:
        """From 0 at the start to 1 after `length` steps."""
        return jnp.minimum(counter.value(self.steps) / float(length), 1)

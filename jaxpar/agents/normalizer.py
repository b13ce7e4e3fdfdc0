"""Running statistics of the networks' inputs, merged over devices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.collectives import sum_over_devices

MIN_STD = 0.01  # keeps a constant feature finite
CLIP = 5.0


class Normalizer(NamedTuple):
    count: jax.Array  # type: ignore[assignment]
    """A float, which cannot overflow."""
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def create(cls, size: int) -> "Normalizer":
        return cls(jnp.zeros(()), jnp.zeros(size), jnp.ones(size))

    def update(self, values: jax.Array, keep: jax.Array) -> "Normalizer":
        """Add the rows of `values` that `keep` marks, on every device (Chan et al., 1979)."""
        keep = keep[:, None]
        added, total = sum_over_devices((keep.sum(), jnp.sum(values, axis=0, where=keep)))
        mean = total / jnp.maximum(added, 1)
        squares = sum_over_devices(jnp.sum((values - mean) ** 2, axis=0, where=keep))
        count = self.count + added
        share, shift = added / jnp.maximum(count, 1), mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + squares / jnp.maximum(
            count, 1
        )
        return Normalizer(count, self.mean + share * shift, variance)

    def __call__(self, values: jax.Array) -> jax.Array:
        std = jnp.maximum(jnp.sqrt(self.variance), MIN_STD)
        return jnp.clip((values - self.mean) / std, -CLIP, CLIP)

"""Running statistics of the networks' inputs, merged over devices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.collectives import sum_over_devices

MIN_STD = 0.01  # keeps a constant feature finite
CLIP = 5.0


class Normalizer(NamedTuple):
    rows: jax.Array
    """How many it has seen, as the high and low 32 bits. A float would stop counting."""
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def create(cls, size: int) -> "Normalizer":
        return cls(jnp.zeros(2, jnp.uint32), jnp.zeros(size), jnp.ones(size))

    def update(self, values: jax.Array, keep: jax.Array) -> "Normalizer":
        """Add the rows of `values` that `keep` marks, on every device (Chan et al., 1979)."""
        keep = keep[:, None]
        added, total = sum_over_devices((keep.sum(), jnp.sum(values, axis=0, where=keep)))
        mean = total / jnp.maximum(added, 1)
        squares = sum_over_devices(jnp.sum((values - mean) ** 2, axis=0, where=keep))
        low = self.rows[1] + jnp.uint32(added)
        high = self.rows[0] + (low < self.rows[1])
        count = jnp.maximum(2.0**32 * high + low, 1)
        share, shift = added / count, mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + squares / count
        return Normalizer(jnp.stack([high, low]), self.mean + share * shift, variance)

    @property
    def std(self) -> jax.Array:
        return jnp.maximum(jnp.sqrt(self.variance), MIN_STD)

    def __call__(self, values: jax.Array) -> jax.Array:
        return jnp.clip((values - self.mean) / self.std, -CLIP, CLIP)

"""Running statistics of the networks' inputs, merged over devices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpar.core import counter
from jaxpar.core.collectives import sum_over_devices

CLIP = 5.0
_RESOLUTION = 2e-7  # A smaller spread, as a share of the mean, is float32's rounding.
_HUGE = 1e30


class Normalizer(NamedTuple):
    rows: jax.Array
    """A `counter` of those that it has seen."""
    mean: jax.Array
    variance: jax.Array
    min_std: jax.Array

    @classmethod
    def create(cls, size: int, min_std: ArrayLike = 0.0) -> "Normalizer":
        return cls(counter.zero(), jnp.zeros(size), jnp.ones(size), jnp.float32(min_std))

    def update(self, values: jax.Array, keep: jax.Array) -> "Normalizer":
        """Add the rows of `values` that `keep` marks, on every device (Chan et al., 1979)."""

        def total(x: jax.Array) -> jax.Array:
            return jnp.sum(x, axis=0, where=keep[:, None])

        added, rough = sum_over_devices((keep.sum(), total(values)))
        rough /= jnp.maximum(added, 1)
        # The second pass also corrects the first one's rounding, so a constant comes out as 0.
        rest, squares = sum_over_devices((total(values - rough), total((values - rough) ** 2)))
        error = rest / jnp.maximum(added, 1)
        mean, squares = rough + error, jnp.maximum(squares - error * rest, 0)

        rows = counter.add(self.rows, added)
        count = jnp.maximum(counter.value(rows), 1)
        share, shift = added / count, mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + squares / count
        return self._replace(rows=rows, mean=self.mean + share * shift, variance=variance)

    @property
    def std(self) -> jax.Array:
        """Huge for a feature that has never varied, since no network knows what it would mean."""
        std = jnp.maximum(jnp.sqrt(self.variance), self.min_std)
        return jnp.where((self.min_std > 0) | (std > _RESOLUTION * jnp.abs(self.mean)), std, _HUGE)

    def __call__(self, values: jax.Array) -> jax.Array:
        return jnp.clip((values - self.mean) / self.std, -CLIP, CLIP)

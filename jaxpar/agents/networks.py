"""Networks, and the vector that they make of an observation."""

from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxpar.core.types import ACHIEVED, DESIRED, PyTree


def features(obs: PyTree) -> jax.Array:
    """One observation as a vector. A goal task's has the way to the goal for its achieved goal."""
    if isinstance(obs, Mapping) and ACHIEVED in obs and DESIRED in obs:
        obs = {**obs, ACHIEVED: jnp.float32(obs[DESIRED]) - jnp.float32(obs[ACHIEVED])}
    return jnp.concatenate([jnp.ravel(part) for part in jax.tree.leaves(obs)], dtype=jnp.float32)


class MLP(nn.Module):
    hidden: Sequence[int]
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        # Small last weights start actions and values near zero.
        small = nn.initializers.variance_scaling(0.01, "fan_in", "uniform")
        return nn.Dense(self.outputs, kernel_init=small)(x)

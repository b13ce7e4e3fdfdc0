"""The one kind of network, and its parameters in training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxpar.core.types import PyTree

NORM_EPSILON = 1e-6


class MLP(nn.Module):
    hidden: Sequence[int]
    outputs: int
    layer_norm: bool = False
    activation: str = "relu"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = nn.Dense(width)(x)
            x = getattr(nn, self.activation)(
                nn.LayerNorm(NORM_EPSILON)(x) if self.layer_norm else x
            )
        # Small last weights start actions and values near zero.
        small = nn.initializers.variance_scaling(0.01, "fan_in", "uniform")
        return nn.Dense(self.outputs, kernel_init=small)(x)

    @nn.nowrap
    def create(self, key: jax.Array, inputs: int) -> PyTree:
        return self.init(key, jnp.zeros(inputs))["params"]

    @nn.nowrap
    def run(self, params: PyTree, x: jax.Array) -> Any:
        return self.apply({"params": params}, x)


class TrainState(NamedTuple):
    params: PyTree
    target: PyTree
    """A slow average of `params`."""
    opt_state: optax.OptState

    @classmethod
    def create(cls, params: PyTree, lr: float) -> "TrainState":
        return cls(params, params, optax.adam(lr).init(params))

    def apply_gradients(self, gradients: PyTree, lr: float, tau: float) -> "TrainState":
        updates, optimizer = optax.adam(lr).update(gradients, self.opt_state)
        params = optax.apply_updates(self.params, updates)
        return TrainState(params, optax.incremental_update(params, self.target, tau), optimizer)

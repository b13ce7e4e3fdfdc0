"""Distributions over actions. The last axis of their parameters is that of one action."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Gaussian(NamedTuple):
    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.at(jax.random.normal(key, self.mean.shape))

    def at(self, noise: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, x: jax.Array) -> jax.Array:
        return self._log_density((x - self.mean) * jnp.exp(-self.log_std))

    def entropy(self) -> jax.Array:
        return -self._log_density(jnp.ones_like(self.mean))

    def squashed(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The tanh of the sample at `noise`, and its log-density."""
        x = self.at(noise)
        log_slope = 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))  # finite where tanh rounds to 1
        return jnp.tanh(x), self._log_density(noise) - log_slope.sum(axis=-1)

    def sample_squashed(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.squashed(jax.random.normal(key, self.mean.shape))

    def _log_density(self, noise: jax.Array) -> jax.Array:
        return -jnp.sum(noise**2 / 2 + self.log_std + math.log(2 * math.pi) / 2, axis=-1)


class Categorical(NamedTuple):
    logits: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def log_prob(self, x: jax.Array) -> jax.Array:
        return jnp.take_along_axis(jax.nn.log_softmax(self.logits), x[..., None], axis=-1)[..., 0]

    def entropy(self) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)


class MultiCategorical(Categorical):
    """Independent choices, from `[..., choice, option]` logits."""

    def log_prob(self, x: jax.Array) -> jax.Array:
        return super().log_prob(x).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return super().entropy().sum(axis=-1)

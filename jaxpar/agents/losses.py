"""Losses and targets, as pure functions of batches."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def td_target(
    reward: jax.Array,
    terminated: jax.Array,
    next_value: jax.Array,
    gamma: ArrayLike,
    reward_range: jax.Array,
) -> jax.Array:
    """The one-step target, kept within the returns that the rewards allow.

    The clipping is from Andrychowicz et al., "Hindsight Experience Replay", 2017. A time limit
    is not a termination, so it bootstraps.
    """
    chex.assert_equal_shape([reward, terminated, next_value])
    target = reward + gamma * jnp.where(terminated, 0.0, next_value)
    # An episode may end at once, so a return of 0 is always within reach.
    low, high = jnp.minimum(reward_range[0], 0.0), jnp.maximum(reward_range[1], 0.0)
    return jnp.clip(target, low / (1 - gamma), high / (1 - gamma))


def critic_loss(values: jax.Array, target: jax.Array) -> jax.Array:
    """The mean squared error of `[critic, batch]` values."""
    chex.assert_shape(values, (None, *target.shape))
    return jnp.mean((values - jax.lax.stop_gradient(target)) ** 2)


def actor_loss(value: jax.Array, action: jax.Array, penalty: ArrayLike) -> jax.Array:
    """The deterministic policy gradient (Silver et al., 2014), with a cost on large actions.

    The cost keeps the actor's tanh from saturating while the critic is still flat.
    """
    chex.assert_shape(action, (*value.shape, None))
    return penalty * jnp.mean(action**2) - jnp.mean(value)

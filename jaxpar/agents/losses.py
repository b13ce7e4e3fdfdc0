"""Losses and targets, as pure functions of batches."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxpar.core.types import Sample, Transition


def td_target(batch: Sample, next_value: jax.Array, gamma: ArrayLike) -> jax.Array:
    """The n-step target for `[..., batch]` values. Unlike a termination, a timeout bootstraps."""
    chex.assert_shape(next_value, (..., len(batch.rewards)))
    discounts = gamma ** jnp.arange(batch.rewards.shape[-1] + 1)
    reward = jnp.sum(discounts[:-1] * batch.rewards, axis=-1)
    return reward + discounts[batch.span] * jnp.where(batch.terminated, 0.0, next_value)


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


def soft_actor_loss(
    value: jax.Array, log_prob: jax.Array, log_temperature: jax.Array, entropy: ArrayLike
) -> jax.Array:
    """The actor's loss, plus that which steers the temperature towards an `entropy`.

    Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", 2018.
    """
    chex.assert_equal_shape([value, log_prob])
    temperature, excess = jax.lax.stop_gradient((jnp.exp(log_temperature), -log_prob - entropy))
    return jnp.mean(temperature * log_prob - value + log_temperature * excess)


def cloning_loss(
    action: jax.Array, shown: jax.Array, advantage: jax.Array, demonstrated: jax.Array
) -> jax.Array:
    """The squared distance to the demonstrated actions to which the critic gives an `advantage`.

    Nair et al., "Overcoming Exploration in Reinforcement Learning with Demonstrations", 2018.
    """
    chex.assert_equal_shape([action, shown])
    return jnp.mean((demonstrated & (advantage > 0)) * jnp.sum((action - shown) ** 2, axis=-1))


def quantile_loss(quantiles: jax.Array, targets: jax.Array) -> jax.Array:
    """The Huber quantile loss of `[critic, batch, quantile]` against `[target, batch]`.

    Dabney et al., "Distributional Reinforcement Learning with Quantile Regression", 2018.
    """
    chex.assert_shape(quantiles, (None, targets.shape[1], None))
    levels = (jnp.arange(quantiles.shape[-1]) + 0.5) / quantiles.shape[-1]
    errors = jax.lax.stop_gradient(targets)[:, None, :, None] - quantiles
    return jnp.mean(jnp.abs(levels - (errors < 0)) * optax.huber_loss(errors))


def project(values: jax.Array, probabilities: jax.Array, support: jax.Array) -> jax.Array:
    """`[batch, atom]` distributions over `values`, as distributions over a rising `support`.

    Each value is split between its two neighbours, which keeps the mean. Bellemare et al., "A
    Distributional Perspective on Reinforcement Learning", 2017.
    """
    chex.assert_equal_shape([values, probabilities])
    passed = jnp.clip((values[..., None] - support[:-1]) / jnp.diff(support), 0, 1)
    above = jnp.sum(probabilities[..., None] * passed, axis=-2)
    return -jnp.diff(above, prepend=1.0, append=0.0)


def double_q_value(online: jax.Array, target: jax.Array) -> jax.Array:
    """The target network's value of the action that the online one prefers (van Hasselt, 2016)."""
    chex.assert_equal_shape([online, target])
    return target[jnp.arange(len(target)), online.argmax(axis=-1)]


def advantages(
    steps: Transition, value: jax.Array, next_value: jax.Array, gamma: ArrayLike, decay: ArrayLike
) -> jax.Array:
    """Generalised advantage estimates (Schulman et al., 2016) for one env's steps.

    Any end of an episode stops the trace, but only a termination stops the bootstrap.
    """
    chex.assert_equal_shape([steps.reward, value, next_value])
    errors = steps.reward + gamma * jnp.where(steps.terminated, 0.0, next_value) - value

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, done = step
        advantage = error + gamma * decay * jnp.where(done, 0.0, later)
        return advantage, advantage

    errors = jnp.where(steps.diverged, 0.0, errors)
    return jax.lax.scan(back, jnp.zeros(()), (errors, steps.done), reverse=True)[1]


def clipped_surrogate(log_ratio: jax.Array, advantage: jax.Array, clip: float) -> jax.Array:
    """PPO's loss for each step."""
    chex.assert_equal_shape([log_ratio, advantage])
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def direction_weights(scores: jax.Array, top_share: ArrayLike) -> jax.Array:
    """How far ARS steps along each direction, from `[direction, sign]` scores.

    Only the directions with the highest scores count, in units of those scores' spread.
    """
    chex.assert_shape(scores, (None, 2))
    place = jnp.argsort(jnp.argsort(-scores.max(axis=1)))
    top = place < jnp.maximum(jnp.round(top_share * len(scores)), 1)
    spread = jnp.std(scores, where=top[:, None])
    return top * (scores[:, 0] - scores[:, 1]) / (top.sum() * jnp.where(spread > 0, spread, 1))

"""DDPG: Lillicrap et al., "Continuous control with deep reinforcement learning", 2016."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxpar.agents import losses, settings
from jaxpar.agents.actor_critic import ActorCritic, Explorer, State
from jaxpar.agents.base import hyperparameters
from jaxpar.core.settings import setting
from jaxpar.core.types import PyTree, Sample


@hyperparameters
class DDPG(ActorCritic):
    action_penalty: float = setting(0.01, "cost of the mean squared action", at_least=0)
    noise: float = settings.noise(0.4)
    noise_spread: float = setting(
        0.8, "envs get from 1 - this to 1 + this times the noise", at_least=0, at_most=1
    )
    random_actions: float = setting(0.05, "share of uniform actions", at_least=0, at_most=1)

    num_critics: ClassVar[int] = 1

    def init_actor(self, key: jax.Array, inputs: int, size: int) -> PyTree:
        return self.network(size).create(key, inputs)

    def mode(self, actor: PyTree, visible: jax.Array, size: int) -> jax.Array:
        return jnp.tanh(self.network(size).run(actor, visible))

    def explore(
        self, state: State, visible: jax.Array, explorer: Explorer, *keys: jax.Array
    ) -> jax.Array:
        (coin_key, uniform_key), size = keys, explorer.noise.size
        scale = self.noise * (1 + self.noise_spread * (2 * explorer.rank - 1))
        return jnp.where(
            jax.random.bernoulli(coin_key, self.random_actions),
            jax.random.uniform(uniform_key, (size,), minval=-1, maxval=1),
            jnp.clip(self.mode(state.actor.params, visible, size) + scale * explorer.noise, -1, 1),
        )

    def target(
        self, state: State, batch: Sample, next_inputs: jax.Array, key: jax.Array
    ) -> jax.Array:
        codec = state.codec
        action = self.mode(state.actor.target, codec.visible(next_inputs), codec.actions.size)
        values = self.values(state, state.critics.target, next_inputs, self.smooth(action, key))
        return self.units(state).clip(losses.td_target(batch, values.min(axis=0), self.gamma))

    def actor_loss(
        self, actor: PyTree, state: State, inputs: jax.Array, key: jax.Array
    ) -> jax.Array:
        action = self.mode(actor, state.codec.visible(inputs), state.codec.actions.size)
        (value,) = self.values(state, state.critics.params[:1], inputs, action)
        return losses.actor_loss(value, action, self.action_penalty)

    def smooth(self, next_action: jax.Array, key: jax.Array) -> jax.Array:
        """The action at which the target critics are asked for the next value."""
        return next_action

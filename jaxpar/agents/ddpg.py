"""DDPG: Lillicrap et al., "Continuous control with deep reinforcement learning", 2016."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxpar.agents import losses
from jaxpar.agents.actor_critic import ActorCritic, Explorer, State
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.networks import apply_network, init_network
from jaxpar.core.settings import setting
from jaxpar.core.types import PyTree, Sample


class DDPG(ActorCritic):
    action_penalty: float = setting(0.01, "cost of the mean squared action", at_least=0)
    noise: float = setting(0.4, "standard deviation of the exploration noise", at_least=0)
    noise_spread: float = setting(
        0.8, "envs get from 1 - this to 1 + this times the noise", at_least=0, at_most=1
    )
    random_actions: float = setting(0.05, "share of uniform actions", at_least=0, at_most=1)

    num_critics: ClassVar[int] = 1

    def init_actor(self, key: jax.Array, inputs: int, size: int) -> PyTree:
        return init_network(self.actor_network(size), key, inputs, size)

    def mode(
        self, actor: PyTree, codec: SpaceCodec, inputs: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        network = self.actor_network(codec.actions.size)
        return jnp.tanh(apply_network(network, actor, codec.visible(inputs), key))

    def explore(
        self, state: State, inputs: jax.Array, explorer: Explorer, *keys: jax.Array
    ) -> jax.Array:
        (coin_key, uniform_key), action = keys, self.mode(state.actor.params, state.codec, inputs)
        scale = self.noise * (1 + self.noise_spread * (2 * explorer.rank - 1))
        return jnp.where(
            jax.random.bernoulli(coin_key, self.random_actions),
            jax.random.uniform(uniform_key, action.shape, minval=-1, maxval=1),
            jnp.clip(action + scale * explorer.noise, -1, 1),
        )

    def target(self, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        action = self.smooth(self.mode(state.actor.target, state.codec, batch.next_obs), key)
        values = self.q_values(state.critics.target, state, batch.next_obs, action)
        return self.units(state).clip(losses.td_target(batch, values.min(axis=0), self.gamma))

    def actor_loss(self, actor: PyTree, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        action = self.mode(actor, state.codec, batch.obs, key)
        (value,) = self.q_values(state.critics.params[:1], state, batch.obs, action)
        return losses.actor_loss(value, action, self.action_penalty)

    def smooth(self, next_action: jax.Array, key: jax.Array) -> jax.Array:
        """The action at which the target critics are asked for the next value."""
        return next_action

"""SAC: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", 2018."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxpar.agents import losses, settings
from jaxpar.agents.actor_critic import ActorCritic, Explorer, State
from jaxpar.agents.base import hyperparameters
from jaxpar.agents.distributions import Gaussian
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Sample

LOG_STD_RANGE = (-10.0, 2.0)


@hyperparameters
class SAC(ActorCritic):
    tau: float = settings.tau(0.01)
    noise_correlation: float = settings.noise_correlation(0.0)
    temperature: float = setting(0.2, "the first weight of entropy, which is then learned", above=0)
    target_entropy: float = setting(-1.0, "for each dimension of the action", below=0.69)

    num_critics: ClassVar[int] = 2

    def init_actor(self, key: jax.Array, inputs: int, size: int) -> PyTree:
        network = self.network(2 * size).create(key, inputs)
        return {"network": network, "log_temperature": jnp.log(self.temperature)}

    def mode(self, actor: PyTree, visible: jax.Array, size: int) -> jax.Array:
        return jnp.tanh(self._gaussian(actor, visible, size).mean)

    def explore(
        self, state: State, visible: jax.Array, explorer: Explorer, *keys: jax.Array
    ) -> jax.Array:
        gaussian = self._gaussian(state.actor.params, visible, explorer.noise.size)
        return jnp.tanh(gaussian.at(explorer.noise))

    def target(
        self, state: State, batch: Sample, next_inputs: jax.Array, key: jax.Array
    ) -> jax.Array:
        action, log_prob = self._sample(state.actor.params, state, next_inputs, key)
        value = self.pessimistic(self.outputs(state, state.critics.target, next_inputs, action))
        temperature = jnp.exp(state.actor.params["log_temperature"])
        return losses.td_target(batch, value - temperature * log_prob, self.gamma)

    def actor_loss(
        self, actor: PyTree, state: State, inputs: jax.Array, key: jax.Array
    ) -> jax.Array:
        action, log_prob = self._sample(actor, state, inputs, key)
        value = self.actor_value(self.values(state, state.critics.params, inputs, action))
        entropy = self.target_entropy * action.shape[-1]
        return losses.soft_actor_loss(value, log_prob, actor["log_temperature"], entropy)

    def update(self, state: State, batch: Sample, key: jax.Array) -> tuple[State, Metrics]:
        state, metrics = super().update(state, batch, key)
        return state, metrics | {"temperature": jnp.exp(state.actor.params["log_temperature"])}

    def pessimistic(self, outputs: jax.Array) -> jax.Array:
        """The `[..., batch]` values to bootstrap from, given the target critics' outputs."""
        return outputs[..., 0].min(axis=0)

    def actor_value(self, values: jax.Array) -> jax.Array:
        return values.min(axis=0)

    def _gaussian(self, actor: PyTree, visible: jax.Array, size: int) -> Gaussian:
        mean, log_std = jnp.split(self.network(2 * size).run(actor["network"], visible), 2, -1)
        return Gaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))

    def _sample(
        self, actor: PyTree, state: State, inputs: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        gaussian = self._gaussian(actor, state.codec.visible(inputs), state.codec.actions.size)
        return gaussian.squashed(jax.random.normal(key, gaussian.mean.shape))

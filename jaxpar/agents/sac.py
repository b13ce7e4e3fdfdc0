"""SAC: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", 2018."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxpar.agents import losses
from jaxpar.agents.actor_critic import ActorCritic, Explorer, State
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.distributions import Gaussian
from jaxpar.agents.networks import apply_network, init_network
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Sample

LOG_STD_RANGE = (-10.0, 2.0)


class SAC(ActorCritic):
    tau: float = 0.01
    noise_correlation: float = 0.0
    temperature: float = setting(0.2, "first entropy coefficient, which is then learned", above=0)
    target_entropy: float = setting(-1.0, "for each dimension of the action", below=0.69)
    initial_std: float = setting(1.0, "of the actions before tanh", above=0)

    num_critics: ClassVar[int] = 2

    def init_actor(self, key: jax.Array, inputs: int, size: int) -> PyTree:
        network = init_network(self.actor_network(2 * size), key, inputs, 2 * size)
        return {"network": network, "log_temperature": jnp.log(self.temperature)}

    def mode(
        self, actor: PyTree, codec: SpaceCodec, inputs: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        return jnp.tanh(self.gaussian(actor, codec, inputs, key).mean)

    def explore(
        self, state: State, inputs: jax.Array, explorer: Explorer, *keys: jax.Array
    ) -> jax.Array:
        return jnp.tanh(self.gaussian(state.actor.params, state.codec, inputs).at(explorer.noise))

    def target(self, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        outputs, bonus = self.next_outputs(state, batch, key)
        return losses.td_target(batch, self.pessimistic(outputs) + bonus, self.gamma)

    def next_outputs(
        self, state: State, batch: Sample, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The target critics' outputs for a next action, and that action's entropy bonus."""
        gaussian = self.gaussian(state.actor.params, state.codec, batch.next_obs)
        action, log_prob = gaussian.sample_squashed(key)
        outputs = self.critic_outputs(state.critics.target, state, batch.next_obs, action)
        return outputs, -self.learned_temperature(state) * log_prob

    def actor_loss(self, actor: PyTree, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        gaussian = self.gaussian(actor, state.codec, batch.obs, jax.random.fold_in(key, 1))
        action, log_prob = gaussian.sample_squashed(key)
        value = self.actor_value(self.q_values(state.critics.params, state, batch.obs, action))
        entropy = self.target_entropy * action.shape[-1]
        return losses.soft_actor_loss(value, log_prob, actor["log_temperature"], entropy)

    def update(self, state: State, batch: Sample, key: jax.Array) -> tuple[State, Metrics]:
        state, metrics = super().update(state, batch, key)
        return state, metrics | {"temperature": self.learned_temperature(state)}

    def gaussian(
        self, actor: PyTree, codec: SpaceCodec, inputs: jax.Array, key: jax.Array | None = None
    ) -> Gaussian:
        """Before tanh. The network gives the means, and then the log standard deviations."""
        network = self.actor_network(2 * codec.actions.size)
        outputs = apply_network(network, actor["network"], codec.visible(inputs), key)
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return Gaussian(mean, jnp.clip(log_std + jnp.log(self.initial_std), *LOG_STD_RANGE))

    def learned_temperature(self, state: State) -> jax.Array:
        return jnp.exp(state.actor.params["log_temperature"])

    def pessimistic(self, outputs: jax.Array) -> jax.Array:
        """The `[..., batch]` values to bootstrap from, given the target critics' outputs."""
        return outputs[..., 0].min(axis=0)

    def actor_value(self, values: jax.Array) -> jax.Array:
        return values.min(axis=0)

"""Agents as users write them."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jaxpar
from jaxpar import agents


class Odd(nn.Module):
    """No MLP: it has a convolution, a gate, dropout and running statistics."""

    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(8)(x))
        x = nn.Conv(2, (3,))(x[..., None]).reshape(len(x), -1)
        x = nn.Dropout(0.1, deterministic=not train)(nn.glu(x))
        return nn.Dense(self.outputs)(jnp.sin(x))


class OddDDPG(agents.DDPG):
    momentum: float = jaxpar.setting(0.9, "of the actor's optimiser", below=1)

    def actor_network(self, outputs):
        return Odd(outputs)

    def optimizer(self, network):
        return optax.sgd(self.lr, self.momentum) if network == "actor" else optax.adam(self.lr)


class State(NamedTuple):
    actor: agents.TrainState
    codec: agents.SpaceCodec


class RewardWeighted(jaxpar.Agent):
    """From nothing: it regresses on its own actions, weighted by their rewards."""

    noise: float = 0.5

    def init(self, key, env):
        codec = agents.SpaceCodec.create(self, env, agents.Bounds)
        size = codec.actions.size
        params = agents.init_network(self.actor_network(size), key, codec.public.size, size)
        return State(agents.TrainState.create(params, self.optimizer("actor")), codec)

    def mean(self, params, codec, inputs):
        return agents.apply_network(self.actor_network(codec.actions.size), params, inputs)

    def act(self, state, explorer, obs, first, key):
        mean = self.mean(state.actor.params, state.codec, state.codec.public(obs))
        action = mean + self.noise * jax.random.normal(key, mean.shape)
        return state.codec.actions.to_env(action), None, None

    def update(self, state, batch, key):
        def loss(params):
            mean = self.mean(params, state.codec, state.codec.public.batch(batch.obs))
            errors = jnp.square(mean - state.codec.actions.from_env(batch.action)).sum(axis=-1)
            return jnp.mean(jnp.exp(2 * batch.rewards[:, 0]) * errors)

        value, gradients = jax.value_and_grad(loss)(state.actor.params)
        gradients = jaxpar.average_gradients(gradients)
        actor = state.actor.apply_gradients(gradients, self.optimizer("actor"))
        return state._replace(actor=actor), {"loss": value}

    def policy_params(self, state):
        return state.codec.policy_params(state.actor.params)

    def policy(self, params, obs):
        codec = agents.SpaceCodec.of_policy(params)
        return codec.actions.to_env(self.mean(params["actor"], codec, codec.public(obs)))

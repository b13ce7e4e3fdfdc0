"""Double DQN: van Hasselt et al., "Deep Reinforcement Learning with Double Q-learning", 2016."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents import losses
from jaxpar.agents.actions import Choices
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.networks import TrainState, apply_network, init_network
from jaxpar.agents.rewards import RewardStats
from jaxpar.agents.schedule import Schedule
from jaxpar.agents.value_agent import ValueAgent
from jaxpar.core.collectives import average_gradients
from jaxpar.core.env import BaseEnv
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Sample


class State(NamedTuple):
    critic: TrainState
    codec: SpaceCodec
    rewards: RewardStats
    schedule: Schedule


class DQN(ValueAgent):
    """Its critic is its policy, so it does not see what is marked for critics only."""

    hidden: tuple[int, ...] = (128, 128)
    anneal_steps: int = 100_000
    tau: float = setting(0.02, "Polyak step of the target networks", above=0, at_most=1)
    epsilon: float = setting(0.05, "share of random actions, down from 1", at_least=0, at_most=1)

    def init(self, key: jax.Array, env: BaseEnv) -> State:
        codec = SpaceCodec.create(self, env, Choices)
        size = codec.actions.size
        params = init_network(self.critic_network(size), key, codec.public.size, size)
        critic = TrainState.create(params, self.optimizer("critic"), with_target=True)
        return State(critic, codec, RewardStats.create(), Schedule.create())

    def act(
        self, state: State, explorer: None, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, None, None]:
        (coin_key, uniform_key), codec = jax.random.split(key), state.codec
        done = state.schedule.share_of(self.anneal_steps)
        action = jnp.where(
            jax.random.bernoulli(coin_key, 1 - done + done * self.epsilon),
            jax.random.randint(uniform_key, (), 0, codec.actions.size),
            self.q_values(state.critic.params, codec, codec.public(obs)).argmax(),
        )
        return codec.actions.to_env(action), None, None

    def update(self, state: State, batch: Sample, key: jax.Array) -> tuple[State, Metrics]:
        obs, next_obs = map(state.codec.public.batch, (batch.obs, batch.next_obs))
        action = state.codec.actions.from_env(batch.action)
        batch = self.units(state).batch(batch)._replace(obs=obs, action=action, next_obs=next_obs)
        (loss, metrics), gradients = jax.value_and_grad(self.critic_loss, has_aux=True)(
            state.critic.params, state, batch, key
        )
        gradients = average_gradients(gradients)
        critic = self.improved(state, "critic", state.critic, gradients, self.tau)
        return state._replace(critic=critic), {"critic_loss": loss, **metrics}

    def target(self, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        online, slow = (
            self.q_values(params, state.codec, batch.next_obs)
            for params in (state.critic.params, state.critic.target)
        )
        target = losses.td_target(batch, losses.double_q_value(online, slow), self.gamma)
        return self.units(state).clip(target)

    def critic_loss(
        self, critic: PyTree, state: State, batch: Sample, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        value = _taken(self.q_values(critic, state.codec, batch.obs, key), batch.action)
        loss = losses.critic_loss(value[None], self.target(state, batch, key))
        return loss, {"value": self.units(state).to_task(value.mean())}

    def q_values(
        self, critic: PyTree, codec: SpaceCodec, inputs: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        """As `[batch, action]`. A `key` puts the network in training mode."""
        return apply_network(self.critic_network(codec.actions.size), critic, inputs, key)

    def value(self, state: State, obs: PyTree, action: jax.Array | None) -> jax.Array:
        codec = state.codec
        values = self.q_values(state.critic.params, codec, codec.public.batch(obs))
        taken = values.argmax(axis=-1) if action is None else codec.actions.from_env(action)
        return self.units(state).to_task(_taken(values, taken))

    def policy_params(self, state: State) -> dict[str, Any]:
        return state.codec.policy_params(state.critic.target)

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        codec = SpaceCodec.of_policy(params)
        return codec.actions.decide(self.q_values(params["actor"], codec, codec.public(obs)))


def _taken(values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.sum(jax.nn.one_hot(action, values.shape[-1]) * values, axis=-1)

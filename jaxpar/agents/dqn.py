"""Double DQN: van Hasselt et al., "Deep Reinforcement Learning with Double Q-learning", 2016."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents import losses, settings
from jaxpar.agents.actions import Choices
from jaxpar.agents.base import Agent, hyperparameters
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.networks import MLP, TrainState
from jaxpar.agents.rewards import RewardStats
from jaxpar.agents.schedule import Schedule
from jaxpar.core.collectives import average_gradients
from jaxpar.core.env import Env
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Sample, Transition


class State(NamedTuple):
    critic: TrainState
    codec: SpaceCodec
    rewards: RewardStats
    schedule: Schedule


@hyperparameters
class DQN(Agent):
    """Its critic is its policy, so it does not see what is marked for critics only."""

    hidden: tuple[int, ...] = settings.hidden(128, 128)
    layer_norm: bool = settings.layer_norm()
    lr: float = settings.lr(1e-3)
    gamma: float = settings.gamma(0.99)
    tau: float = settings.tau(0.02)
    epsilon: float = setting(0.05, "share of random actions, down from 1", at_least=0, at_most=1)
    anneal_steps: int = settings.anneal_steps(100_000)
    min_std: float = settings.min_std()
    normalize_rewards: bool = settings.normalize_rewards()

    def init(self, key: jax.Array, env: Env) -> State:
        codec = SpaceCodec.create(self, env, Choices)
        return State(
            TrainState.create(self._network(codec).create(key, codec.public.size), self.lr),
            codec,
            RewardStats.create(),
            Schedule.create(),
        )

    def act(
        self, state: State, explorer: None, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, None, None]:
        (coin_key, uniform_key), codec = jax.random.split(key), state.codec
        epsilon = state.schedule.between(1.0, self.epsilon, self.anneal_steps)
        action = jnp.where(
            jax.random.bernoulli(coin_key, epsilon),
            jax.random.randint(uniform_key, (), 0, codec.actions.size),
            self._network(codec).run(state.critic.params, codec.public(obs)).argmax(),
        )
        return codec.actions.to_env(action), None, None

    def observe(self, state: State, rollout: Transition) -> tuple[State, Transition]:
        state = state._replace(schedule=state.schedule.after(rollout))
        return self.observe_hindsight(state, rollout), rollout

    def observe_hindsight(self, state: State, steps: Transition) -> State:
        codec, rewards = state.codec.observe(steps), state.rewards.observe(steps)
        return state._replace(codec=codec, rewards=rewards)

    def update(self, state: State, batch: Sample, key: jax.Array) -> tuple[State, Metrics]:
        codec, critic, values = state.codec, state.critic, self._network(state.codec).run
        inputs, next_inputs = map(codec.public.batch, (batch.obs, batch.next_obs))
        next_value = losses.double_q_value(
            values(critic.params, next_inputs), values(critic.target, next_inputs)
        )
        units = state.rewards.units(self.gamma, self.normalize_rewards)
        target = units.clip(losses.td_target(units.batch(batch), next_value, self.gamma))
        taken = jax.nn.one_hot(codec.actions.from_env(batch.action), codec.actions.size)

        def critic_loss(params: PyTree) -> tuple[jax.Array, Metrics]:
            value = jnp.sum(taken * values(params, inputs), axis=-1)
            loss = losses.critic_loss(value[None], target)
            return loss, {"critic_loss": loss, "value": units.to_task(value.mean())}

        gradients, metrics = jax.grad(critic_loss, has_aux=True)(critic.params)
        critic = critic.apply_gradients(average_gradients(gradients), self.lr, self.tau)
        return state._replace(critic=critic), metrics

    def transferable(self, state: PyTree) -> PyTree:
        return state._replace(codec=state.codec.transferable(), rewards=None, schedule=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        return state.codec.policy_params(state.critic.target)

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        codec = SpaceCodec.of_policy(params)
        values = self._network(codec).run(params["actor"], codec.public(obs))
        return codec.actions.decide(values)

    def _network(self, codec: SpaceCodec) -> MLP:
        return MLP(self.hidden, codec.actions.size, self.layer_norm)

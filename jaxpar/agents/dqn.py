"""Double DQN: van Hasselt et al., "Deep Reinforcement Learning with Double Q-learning", 2016."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents import losses, settings
from jaxpar.agents.actions import Choices
from jaxpar.agents.base import Agent, hyperparameters
from jaxpar.agents.codec import Adapter
from jaxpar.agents.networks import MLP, Network
from jaxpar.agents.rewards import RewardStats
from jaxpar.agents.schedule import Schedule
from jaxpar.core.collectives import average_gradients
from jaxpar.core.env import Env
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Sample, Transition


class State(NamedTuple):
    critic: Network
    adapter: Adapter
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
        adapter = Adapter.create(self, env, Choices)
        return State(
            Network.create(self._network(adapter).create(key, adapter.public.size), self.lr),
            adapter,
            RewardStats.create(),
            Schedule.create(),
        )

    def act(
        self, state: State, explorer: None, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, None, None]:
        (coin_key, uniform_key), adapter = jax.random.split(key), state.adapter
        epsilon = state.schedule.between(1.0, self.epsilon, self.anneal_steps)
        action = jnp.where(
            jax.random.bernoulli(coin_key, epsilon),
            jax.random.randint(uniform_key, (), 0, adapter.actions.size),
            self._network(adapter).run(state.critic.params, adapter.public(obs)).argmax(),
        )
        return adapter.actions.to_env(action), None, None

    def observe(self, state: State, rollout: Transition) -> tuple[State, Transition]:
        state = state._replace(schedule=state.schedule.after(rollout))
        return self.observe_hindsight(state, rollout), rollout

    def observe_hindsight(self, state: State, steps: Transition) -> State:
        adapter, rewards = state.adapter.observe(steps), state.rewards.observe(steps)
        return state._replace(adapter=adapter, rewards=rewards)

    def update(self, state: State, batch: Sample, key: jax.Array) -> tuple[State, Metrics]:
        adapter, critic, values = state.adapter, state.critic, self._network(state.adapter).run
        inputs, next_inputs = map(adapter.public.batch, (batch.obs, batch.next_obs))
        next_value = losses.double_q_value(
            values(critic.params, next_inputs), values(critic.target, next_inputs)
        )
        units = state.rewards.units(self.gamma, self.normalize_rewards)
        target = units.clip(losses.td_target(units.batch(batch), next_value, self.gamma))
        taken = jax.nn.one_hot(adapter.actions.from_env(batch.action), adapter.actions.size)

        def critic_loss(params: PyTree) -> tuple[jax.Array, Metrics]:
            value = jnp.sum(taken * values(params, inputs), axis=-1)
            loss = losses.critic_loss(value[None], target)
            return loss, {"critic_loss": loss, "value": units.to_task(value.mean())}

        gradients, metrics = jax.grad(critic_loss, has_aux=True)(critic.params)
        critic = critic.descend(average_gradients(gradients), self.lr, self.tau)
        return state._replace(critic=critic), metrics

    def transferable(self, state: PyTree) -> PyTree:
        return state._replace(adapter=state.adapter.transferable(), rewards=None, schedule=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        return state.adapter.policy_params(state.critic.target)

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        adapter = Adapter.of_policy(params)
        values = self._network(adapter).run(params["actor"], adapter.public(obs))
        return adapter.actions.decide(values)

    def _network(self, adapter: Adapter) -> MLP:
        return MLP(self.hidden, adapter.actions.size, self.layer_norm)

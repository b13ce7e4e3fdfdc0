"""PPO: Schulman et al., "Proximal Policy Optimization Algorithms", 2017."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents import losses
from jaxpar.agents.actions import Bounds, Choices, MultiChoices
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.distributions import Categorical, Gaussian, MultiCategorical
from jaxpar.agents.networks import (
    Activation,
    TrainState,
    apply_network,
    clip_gradients,
    init_network,
)
from jaxpar.agents.normalizer import Normalizer
from jaxpar.agents.recurrence import init_gru, remember, unroll, with_memory
from jaxpar.agents.rewards import RewardStats
from jaxpar.agents.schedule import Schedule
from jaxpar.agents.value_agent import ValueAgent
from jaxpar.core.collectives import average_gradients
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Transition, select
from jaxpar.replay import Minibatches, Replay, Sequences


class State(NamedTuple):
    actor: TrainState
    """Its parameters are `network` and, where they apply, `log_std` and `gru`."""
    critic: TrainState
    codec: SpaceCodec
    rewards: RewardStats
    returns: Normalizer
    """Of the normalised rewards. The critic learns in these units, which keeps its loss near 1."""
    schedule: Schedule
    stopped: jax.Array | None
    """This iteration's updates have passed `target_kl`."""
    lr_factor: jax.Array | None
    """What `desired_kl` has made of the learning rate so far."""


class Memory(NamedTuple):
    """Each network has its own, so the actor's holds nothing that is for critics only."""

    actor: jax.Array
    critic: jax.Array


class PolicyExtras(NamedTuple):
    action: jax.Array
    """As it was drawn, before any clipping."""
    log_prob: jax.Array
    memory: Memory | None = None
    """Before the step."""


class PPOBatch(NamedTuple):
    """As `[step]` or, with memory, as `[sequence, time]`."""

    inputs: jax.Array
    """Normalised as they were for acting, so that the first update sees a ratio of 1."""
    extras: PolicyExtras
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array
    first: jax.Array | None = None
    """With memory, the steps that start an episode."""

    def mean(self, values: jax.Array) -> jax.Array:
        return jnp.mean(jnp.where(self.valid, values, 0.0))

    def recalled(self, network: str, params: PyTree, inputs: jax.Array) -> jax.Array:
        """`inputs`, with the memory of the `actor` or the `critic` if there is one."""
        if self.first is None:
            return inputs
        start = getattr(self.extras.memory, network)[:, 0]
        return with_memory(inputs, unroll(params["gru"], start, inputs, self.first))


class PPO(ValueAgent):
    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    max_grad_norm: float | None = 1.0
    gae_lambda: float = setting(0.95, "decay of the advantage's trace", at_least=0, at_most=1)
    clip: float = setting(0.2, "clip range of the probability ratio", above=0)
    entropy_bonus: float = setting(0.0, "entropy coefficient", at_least=0)
    final_entropy_share: float = setting(
        1.0, "that falls to this share of itself over anneal_steps", at_least=0, at_most=1
    )
    action_penalty: float = setting(0.0, "cost of the actor's mean squared action", at_least=0)
    initial_std: float = setting(0.6, "of continuous actions in [-1, 1]", above=0)
    target_kl: float | None = setting(
        None, "skip an iteration's remaining updates once the KL is 1.5 times this", above=0
    )
    desired_kl: float | None = setting(
        None, "adapt the actor's learning rate to keep the KL near this, as rsl_rl does", above=0
    )
    rnn_size: int = setting(0, "size of a GRU's memory; 0 is none", at_least=0, at_most=2**14)

    @property
    def learns_from(self) -> type[Replay]:
        return Sequences if self.rnn_size else Minibatches

    def init(self, key: jax.Array, env: BaseEnv) -> State:
        codec = SpaceCodec.create(self, env, Bounds, Choices, MultiChoices)
        (actor_key, critic_key), size = jax.random.split(key), codec.actions.size
        actor = self._init_params(self.actor_network(size), actor_key, codec.public.size, size)
        critic = self._init_params(self.critic_network(1), critic_key, codec.size, 1)
        if isinstance(codec.actions, Bounds):
            actor["log_std"] = jnp.full(size, jnp.log(self.initial_std))
        return State(
            TrainState.create(actor, self.optimizer("actor")),
            TrainState.create(critic, self.optimizer("critic")),
            codec,
            RewardStats.create(),
            Normalizer.create(1, min_std=0.01),
            Schedule.create(),
            stopped=None if self.target_kl is None else jnp.array(False),
            lr_factor=None if self.desired_kl is None else jnp.ones(()),
        )

    def init_explorer(self, state: State, index: jax.Array, count: int) -> Memory | None:
        return Memory(*jnp.zeros((2, self.rnn_size))) if self.rnn_size else None

    def act(
        self, state: State, explorer: Memory | None, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Memory | None, PolicyExtras]:
        codec, actor = state.codec, state.actor.params
        inputs, before = codec.public(obs), jax.tree.map(lambda x: jnp.where(first, 0, x), explorer)
        if before:
            (whole,) = codec.inputs(jax.tree.map(lambda x: x[None], obs))
            explorer = Memory(
                remember(actor["gru"], before.actor, inputs),
                remember(state.critic.params["gru"], before.critic, whole),
            )
            inputs = with_memory(inputs, explorer.actor)
        distribution = self.distribution(actor, codec, inputs)
        action = distribution.sample(key)
        extras = PolicyExtras(action, distribution.log_prob(action), before)
        return codec.actions.to_env(action), explorer, extras

    def observe(self, state: State, rollout: Transition) -> tuple[State, PPOBatch]:
        # A step diverges too if its action was NaN, and a weight of 0 would not remove that.
        extras = jax.tree.map(jnp.nan_to_num, rollout.extras)
        inputs, next_inputs = map(jax.vmap(state.codec.inputs), (rollout.obs, rollout.next_obs))
        values, memory = [], extras.memory and extras.memory.critic
        for seen in (inputs, next_inputs):
            if memory is not None:
                memory = remember(state.critic.params["gru"], memory, seen)
            values.append(self._state_value(state, with_memory(seen, memory)))

        state, _ = super().observe(state, rollout)
        rewards = self.units(state).reward(rollout.reward, rollout.terminated)
        advantage = jax.vmap(losses.advantages, (0, 0, 0, None, None))(
            rollout._replace(reward=rewards), values[0], values[1], self.gamma, self.gae_lambda
        )
        valid, target = ~rollout.diverged, advantage + values[0]
        returns = state.returns.update(target.reshape(-1, 1), valid.ravel())
        spread = Normalizer.create(1).update(advantage.reshape(-1, 1), valid.ravel())
        batch = PPOBatch(
            inputs,
            extras,
            (advantage - spread.mean) / (jnp.sqrt(spread.variance) + 1e-8),
            (target - returns.mean) / returns.std,
            valid,
            first=rollout.step == 0 if self.rnn_size else None,
        )
        stopped = jax.tree.map(jnp.zeros_like, state.stopped)
        return state._replace(returns=returns, stopped=stopped), batch

    def actor_loss(
        self, actor: PyTree, state: State, batch: PPOBatch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        distribution = self.batch_distribution(actor, state, batch)
        log_ratio = distribution.log_prob(batch.extras.action) - batch.extras.log_prob
        log_ratio = jnp.where(batch.valid, log_ratio, 0.0)
        surrogate = batch.mean(losses.clipped_surrogate(log_ratio, batch.advantage, self.clip))
        entropy = batch.mean(distribution.entropy())
        kl = batch.mean(jnp.expm1(log_ratio) - log_ratio)
        fallen = state.schedule.share_of(self.anneal_steps) * (1 - self.final_entropy_share)
        loss = surrogate - self.entropy_bonus * (1 - fallen) * entropy
        if isinstance(distribution, Gaussian):
            # A mean that drifts past its bound is clipped, noise and all, and so stops exploring.
            loss += self.action_penalty * batch.mean(jnp.mean(distribution.mean**2, axis=-1))
        return loss, {"entropy": entropy, "kl": kl}

    def critic_loss(
        self, critic: PyTree, state: State, batch: PPOBatch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        error = batch.mean((self.batch_values(critic, batch, key) - batch.target) ** 2)
        return error / 2, {"critic_loss": error}

    def update(self, state: State, batch: PPOBatch, key: jax.Array) -> tuple[State, Metrics]:
        (of_actor, metrics), (of_critic, more) = (
            jax.grad(loss, has_aux=True)(trained.params, state, batch, key)
            for loss, trained in ((self.actor_loss, state.actor), (self.critic_loss, state.critic))
        )
        watches_kl = self.target_kl is not None or self.desired_kl is not None
        if watches_kl and "kl" not in metrics:
            raise JaxparError("target_kl and desired_kl need a metric called kl from actor_loss")
        kl = metrics["kl"] if watches_kl else None
        *gradients, kl = average_gradients((of_actor, of_critic, kl))
        of_actor, of_critic = clip_gradients(gradients, self.max_grad_norm)
        share = actor_share = self.lr_share(state)
        if self.desired_kl is not None:
            assert state.lr_factor is not None
            factor = _adapted(state.lr_factor, kl / self.desired_kl)
            if state.stopped is not None:  # Then nothing moves, and the KL stays as it was.
                factor = jnp.where(state.stopped, state.lr_factor, factor)
            state, actor_share = state._replace(lr_factor=factor), share * factor
            more |= {"actor_lr": self.lr * actor_share}
        actor = state.actor.apply_gradients(of_actor, self.optimizer("actor"), lr_share=actor_share)
        critic = state.critic.apply_gradients(of_critic, self.optimizer("critic"), lr_share=share)
        if self.target_kl is not None:
            state = state._replace(stopped=(stopped := state.stopped | (kl > 1.5 * self.target_kl)))
            actor, critic = select(stopped, (state.actor, state.critic), (actor, critic))
        return state._replace(actor=actor, critic=critic), metrics | more

    def distribution(
        self, actor: PyTree, codec: SpaceCodec, inputs: jax.Array
    ) -> Gaussian | Categorical:
        outputs = apply_network(self.actor_network(codec.actions.size), actor["network"], inputs)
        if isinstance(codec.actions, MultiChoices):
            return MultiCategorical(codec.actions.logits(outputs))
        return Gaussian(outputs, actor["log_std"]) if "log_std" in actor else Categorical(outputs)

    def batch_distribution(
        self, actor: PyTree, state: State, batch: PPOBatch
    ) -> Gaussian | Categorical:
        inputs = batch.recalled("actor", actor, state.codec.visible(batch.inputs))
        return self.distribution(actor, state.codec, inputs)

    def batch_values(self, critic: PyTree, batch: PPOBatch, key: jax.Array) -> jax.Array:
        """In the units of `batch.target`."""
        inputs = batch.recalled("critic", critic, batch.inputs)
        return apply_network(self.critic_network(1), critic["network"], inputs, key)[..., 0]

    def value(self, state: State, obs: PyTree, action: jax.Array | None) -> jax.Array:
        """With memory, the batch is the steps of one episode, from its first."""
        if action is not None:
            raise JaxparError("PPO learns the values of observations, and not of actions")
        inputs = state.codec.inputs(obs)
        if self.rnn_size:
            start, first = jnp.zeros((1, self.rnn_size)), jnp.zeros((1, len(inputs)), bool)
            (memory,) = unroll(state.critic.params["gru"], start, inputs[None], first)
            inputs = with_memory(inputs, memory)
        return self.units(state).to_task(self._state_value(state, inputs))

    def transferable(self, state: PyTree) -> PyTree:
        return super().transferable(state)._replace(stopped=None, lr_factor=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        actor = state.actor.params
        params = state.codec.policy_params(actor["network"])
        return params | ({"gru": actor["gru"]} if self.rnn_size else {})

    def initial_memory(self, params: dict[str, Any]) -> jax.Array | None:
        return jnp.zeros(self.rnn_size) if self.rnn_size else None

    def policy_step(
        self, params: dict[str, Any], obs: PyTree, memory: jax.Array | None
    ) -> tuple[jax.Array, jax.Array | None]:
        public, _, actions = SpaceCodec.of_policy(params)
        inputs, network = public(obs), self.actor_network(actions.size)
        memory = None if memory is None else remember(params["gru"], memory, inputs)
        outputs = apply_network(network, params["actor"], with_memory(inputs, memory))
        return actions.decide(outputs), memory

    def _init_params(self, network: Any, key: jax.Array, inputs: int, outputs: int) -> PyTree:
        params = {"network": init_network(network, key, inputs + self.rnn_size, outputs)}
        if self.rnn_size:
            params["gru"] = init_gru(jax.random.fold_in(key, 1), inputs, self.rnn_size)
        return params

    def _state_value(self, state: State, inputs: jax.Array) -> jax.Array:
        """In the units of the normalised rewards."""
        output = apply_network(self.critic_network(1), state.critic.params["network"], inputs)
        return (state.returns.mean + state.returns.std * output)[..., 0]


def _adapted(factor: jax.Array, excess: jax.Array) -> jax.Array:
    """Rudin et al., "Learning to Walk in Minutes", 2021. `excess` is the KL over that desired.

    An iteration's first update finds a KL of 0 but for rounding, which says nothing of the rate.
    """
    change = jnp.select([excess > 2, (excess < 0.5) & (excess > 1e-4)], [1 / 1.5, 1.5], 1.0)
    return jnp.clip(factor * change, 0.01, 10)

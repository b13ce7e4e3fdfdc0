"""What the off-policy agents for continuous actions share: all but their losses and their noise."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp

from jaxpar.agents import losses, settings
from jaxpar.agents.actions import Bounds
from jaxpar.agents.base import Agent, hyperparameters
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.networks import MLP, TrainState
from jaxpar.agents.rewards import RewardStats, ValueUnits
from jaxpar.core.collectives import average_gradients, in_any_seed
from jaxpar.core.env import Env
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Sample, Transition


class State(NamedTuple):
    actor: TrainState
    critics: TrainState
    codec: SpaceCodec
    rewards: RewardStats
    actor_wait: jax.Array
    """Critic updates until the actor's next."""


class Explorer(NamedTuple):
    noise: jax.Array
    rank: jax.Array
    """The env's place among all envs, from 0 to 1."""


@hyperparameters
class ActorCritic(Agent):
    """Inside its methods, inputs and values are normalised, and actions are in [-1, 1]."""

    hidden: tuple[int, ...] = settings.hidden(128, 128, 128)
    layer_norm: bool = settings.layer_norm()
    lr: float = settings.lr(1e-3)
    gamma: float = settings.gamma(0.99)
    tau: float = settings.tau(0.05)
    actor_every: int = setting(2, "critic updates for each actor update", at_least=1, below=2**31)
    noise_correlation: float = settings.noise_correlation(0.8)
    cloning: float = setting(8.0, "weight of the loss on demonstrated actions", at_least=0)
    min_std: float = settings.min_std()
    normalize_rewards: bool = settings.normalize_rewards()

    imitates: ClassVar[bool] = True
    squashed: ClassVar[bool] = True
    num_critics: ClassVar[int]

    @abstractmethod
    def init_actor(self, key: jax.Array, inputs: int, size: int) -> PyTree:
        """Parameters for an actor with actions of that size."""

    @abstractmethod
    def mode(self, actor: PyTree, visible: jax.Array, size: int) -> jax.Array:
        """The actor's deterministic action."""

    @abstractmethod
    def explore(
        self, state: State, visible: jax.Array, explorer: Explorer, *keys: jax.Array
    ) -> jax.Array:
        """One env's action, given its standard normal noise and two keys."""

    @abstractmethod
    def target(
        self, state: State, batch: Sample, next_inputs: jax.Array, key: jax.Array
    ) -> jax.Array:
        """What the critics should give for the batch."""

    @abstractmethod
    def actor_loss(
        self, actor: PyTree, state: State, inputs: jax.Array, key: jax.Array
    ) -> jax.Array:
        """The loss of the parameters `actor`, judged by the critics of `state`."""

    @property
    def critic_outputs(self) -> int:
        return 1

    def critic_loss(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        return losses.critic_loss(outputs[..., 0], target)

    def init(self, key: jax.Array, env: Env) -> State:
        codec = SpaceCodec.create(self, env, Bounds)
        actor_key, *critic_keys = jax.random.split(key, 1 + self.num_critics)
        actor = self.init_actor(actor_key, codec.public.size, codec.actions.size)
        critic = self.network(self.critic_outputs)
        critics = [critic.create(key, codec.size + codec.actions.size) for key in critic_keys]
        return State(
            TrainState.create(actor, self.lr),
            TrainState.create(critics, self.lr),
            codec,
            RewardStats.create(),
            actor_wait=jnp.zeros((), jnp.int32),
        )

    def init_explorer(self, state: State, index: jax.Array, count: int) -> Explorer:
        return Explorer(jnp.zeros(state.codec.actions.size), (index + 0.5) / count)

    def act(
        self, state: State, explorer: Explorer, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Explorer, None]:
        noise_key, *keys = jax.random.split(key, 3)
        kept = jnp.where(first, 0.0, self.noise_correlation)
        fresh = jax.random.normal(noise_key, explorer.noise.shape)
        explorer = explorer._replace(noise=kept * explorer.noise + jnp.sqrt(1 - kept**2) * fresh)
        action = self.explore(state, state.codec.public(obs), explorer, *keys)
        return state.codec.actions.to_env(action), explorer, None

    def observe(self, state: State, rollout: Transition) -> tuple[State, Transition]:
        return self.observe_hindsight(state, rollout), rollout

    def observe_hindsight(self, state: State, steps: Transition) -> State:
        codec, rewards = state.codec.observe(steps), state.rewards.observe(steps)
        return state._replace(codec=codec, rewards=rewards)

    def units(self, state: State) -> ValueUnits:
        return state.rewards.units(self.gamma, self.normalize_rewards)

    def update(self, state: State, batch: Sample, key: jax.Array) -> tuple[State, Metrics]:
        inputs, next_inputs = map(state.codec.inputs, (batch.obs, batch.next_obs))
        action = state.codec.actions.from_env(batch.action)
        units = self.units(state)
        target = self.target(state, units.batch(batch), next_inputs, key)

        def critic_loss(critics: PyTree) -> tuple[jax.Array, Metrics]:
            outputs = self.outputs(state, critics, inputs, action)
            loss = self.critic_loss(outputs, target)
            return loss, {"critic_loss": loss, "value": units.to_task(outputs.mean())}

        def actor_loss(actor: PyTree) -> jax.Array:
            loss = self.actor_loss(actor, state, inputs, jax.random.fold_in(key, 1))
            if batch.demonstrated is None:
                return loss
            own = self.mode(actor, state.codec.visible(inputs), action.shape[-1])
            theirs, ours = (
                self.values(state, state.critics.params, inputs, each) for each in (action, own)
            )
            advantage = jnp.mean(theirs - ours, axis=0)
            cloning = losses.cloning_loss(own, action, advantage, batch.demonstrated)
            return loss + self.cloning * cloning

        critic_gradients, metrics = jax.grad(critic_loss, has_aux=True)(state.critics.params)

        # Both gradients are taken at the same parameters, so they can share one collective.
        def with_actor() -> tuple[TrainState, PyTree]:
            both = average_gradients((jax.grad(actor_loss)(state.actor.params), critic_gradients))
            return state.actor.apply_gradients(both[0], self.lr, self.tau), both[1]

        actor, averaged = jax.lax.cond(
            in_any_seed(state.actor_wait == 0),
            with_actor,
            lambda: (state.actor, average_gradients(critic_gradients)),
        )
        critics = state.critics.apply_gradients(averaged, self.lr, self.tau)
        wait = (state.actor_wait - 1) % self.actor_every
        return state._replace(actor=actor, critics=critics, actor_wait=wait), metrics

    def network(self, outputs: int) -> MLP:
        return MLP(self.hidden, outputs, self.layer_norm)

    def outputs(
        self, state: State, critics: PyTree, inputs: jax.Array, action: jax.Array
    ) -> jax.Array:
        """As `[critic, batch, output]`."""
        stored = cast(Bounds, state.codec.actions).as_stored(action)
        critic, joined = self.network(self.critic_outputs), jnp.concatenate([inputs, stored], -1)
        return jnp.stack([critic.run(params, joined) for params in critics])

    def values(
        self, state: State, critics: PyTree, inputs: jax.Array, action: jax.Array
    ) -> jax.Array:
        """As `[critic, batch]`."""
        return self.outputs(state, critics, inputs, action).mean(axis=-1)

    def transferable(self, state: PyTree) -> PyTree:
        return state._replace(codec=state.codec.transferable(), rewards=None, actor_wait=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        # The slow average acts more steadily than the actor that it follows.
        return state.codec.policy_params(state.actor.target)

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        public, _, actions = SpaceCodec.of_policy(params)
        return actions.to_env(self.mode(params["actor"], public(obs), actions.size))

"""What the off-policy agents for continuous actions share: all but their losses and their noise."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.agents import losses
from jaxpar.agents.actions import Bounds
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.networks import TrainState, apply_network, init_network
from jaxpar.agents.rewards import RewardStats
from jaxpar.agents.schedule import Schedule
from jaxpar.agents.value_agent import ValueAgent
from jaxpar.core.collectives import average_gradients, in_any_seed
from jaxpar.core.env import BaseEnv
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Sample


class State(NamedTuple):
    actor: TrainState
    critics: TrainState
    """Its parameters are a list, with an entry for each critic."""
    codec: SpaceCodec
    rewards: RewardStats
    schedule: Schedule
    actor_wait: jax.Array
    """Critic updates until the actor's next."""


class Explorer(NamedTuple):
    noise: jax.Array
    rank: jax.Array
    """The env's place among all envs, from 0 to 1."""


class ActorCritic(ValueAgent):
    """Its losses get a batch as the networks see it: all normalised, with actions in [-1, 1]."""

    tau: float = setting(0.05, "Polyak step of the target networks", above=0, at_most=1)
    actor_every: int = setting(
        2, "critic updates for each actor update (policy delay)", at_least=1, below=2**31
    )
    noise_correlation: float = setting(0.8, "of the noise from step to step", at_least=0, below=1)
    cloning: float = setting(8.0, "weight of behaviour cloning on demonstrations", at_least=0)

    num_critics: ClassVar[int]

    @abstractmethod
    def init_actor(self, key: jax.Array, inputs: int, size: int) -> PyTree:
        """Parameters for an actor with actions of that size."""

    @abstractmethod
    def mode(
        self, actor: PyTree, codec: SpaceCodec, inputs: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        """The actor's deterministic action. A `key` puts its network in training mode."""

    @abstractmethod
    def explore(
        self, state: State, inputs: jax.Array, explorer: Explorer, *keys: jax.Array
    ) -> jax.Array:
        """One env's action, given its standard normal noise and two keys."""

    @abstractmethod
    def target(self, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        """What the critics should give for the batch."""

    @abstractmethod
    def actor_loss(self, actor: PyTree, state: State, batch: Sample, key: jax.Array) -> jax.Array:
        """The loss of the parameters `actor`."""

    def critic_loss(
        self, critics: PyTree, state: State, batch: Sample, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The loss of the parameters `critics`, and any metrics to log beside it."""
        outputs = self.critic_outputs(critics, state, batch.obs, batch.action, key)
        loss = self.regression_loss(outputs, self.target(state, batch, key))
        return loss, {"value": self.units(state).to_task(self.expectation(outputs).mean())}

    def regression_loss(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        return losses.critic_loss(outputs[..., 0], target)

    def expectation(self, outputs: jax.Array) -> jax.Array:
        """The value that a critic's outputs, on the last axis, stand for."""
        return outputs.mean(axis=-1)

    @property
    def critic_size(self) -> int:
        """The outputs of each critic."""
        return 1

    @property
    def imitates(self) -> bool:
        return True

    def init(self, key: jax.Array, env: BaseEnv) -> State:
        codec = SpaceCodec.create(self, env, Bounds)
        actor_key, *critic_keys = jax.random.split(key, 1 + self.num_critics)
        actor = self.init_actor(actor_key, codec.public.size, codec.actions.size)
        critic, inputs = self.critic_network(self.critic_size), codec.size + codec.actions.size
        critics = [init_network(critic, key, inputs, self.critic_size) for key in critic_keys]
        return State(
            TrainState.create(actor, self.optimizer("actor"), with_target=True),
            TrainState.create(critics, self.optimizer("critic"), with_target=True),
            codec,
            RewardStats.create(),
            Schedule.create(),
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

    def update(self, state: State, batch: Sample, key: jax.Array) -> tuple[State, Metrics]:
        batch = self.normalized(state, batch)
        (loss, metrics), critic_gradients = jax.value_and_grad(self.critic_loss, has_aux=True)(
            state.critics.params, state, batch, key
        )

        def actor_loss(actor: PyTree) -> jax.Array:
            loss = self.actor_loss(actor, state, batch, jax.random.fold_in(key, 1))
            if batch.demonstrated is None:
                return loss
            return loss + self.cloning * self._cloning_loss(actor, state, batch)

        # Both gradients are taken at the same parameters, so they can share one collective.
        def with_actor() -> tuple[TrainState, PyTree]:
            both = average_gradients((jax.grad(actor_loss)(state.actor.params), critic_gradients))
            return self.improved(state, "actor", state.actor, both[0], self.tau), both[1]

        actor, averaged = jax.lax.cond(
            in_any_seed(state.actor_wait == 0),
            with_actor,
            lambda: (state.actor, average_gradients(critic_gradients)),
        )
        critics = self.improved(state, "critic", state.critics, averaged, self.tau)
        wait = (state.actor_wait - 1) % self.actor_every
        state = state._replace(actor=actor, critics=critics, actor_wait=wait)
        return state, {"critic_loss": loss, **metrics}

    def normalized(self, state: State, batch: Sample) -> Sample:
        obs, next_obs = map(state.codec.inputs, (batch.obs, batch.next_obs))
        action = state.codec.actions.from_env(batch.action)
        return self.units(state).batch(batch)._replace(obs=obs, action=action, next_obs=next_obs)

    def critic_outputs(
        self,
        critics: PyTree,
        state: State,
        inputs: jax.Array,
        action: jax.Array,
        key: jax.Array | None = None,
    ) -> jax.Array:
        """As `[critic, batch, output]`. A `key` puts the networks in training mode."""
        network = self.critic_network(self.critic_size)
        joined = jnp.concatenate([inputs, state.codec.actions.as_stored(action)], axis=-1)
        keys = [None] * len(critics) if key is None else jax.random.split(key, len(critics))
        pairs = zip(critics, keys, strict=True)
        return jnp.stack([apply_network(network, params, joined, key) for params, key in pairs])

    def q_values(
        self,
        critics: PyTree,
        state: State,
        inputs: jax.Array,
        action: jax.Array,
        key: jax.Array | None = None,
    ) -> jax.Array:
        """As `[critic, batch]`."""
        return self.expectation(self.critic_outputs(critics, state, inputs, action, key))

    def value(self, state: State, obs: PyTree, action: jax.Array | None) -> jax.Array:
        codec, inputs = state.codec, state.codec.inputs(obs)
        own = self.mode(state.actor.target, codec, inputs)
        judged = own if action is None else codec.actions.from_env(action)
        values = self.q_values(state.critics.params, state, inputs, judged)
        return self.units(state).to_task(values.mean(axis=0))

    def transferable(self, state: PyTree) -> PyTree:
        return super().transferable(state)._replace(actor_wait=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        # The Polyak average acts more steadily than the actor that it follows.
        return state.codec.policy_params(state.actor.target)

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        codec = SpaceCodec.of_policy(params)
        return codec.actions.to_env(self.mode(params["actor"], codec, codec.public(obs)))

    def _cloning_loss(self, actor: PyTree, state: State, batch: Sample) -> jax.Array:
        assert batch.demonstrated is not None
        own = self.mode(actor, state.codec, batch.obs)
        theirs, ours = (
            self.q_values(state.critics.params, state, batch.obs, action).mean(axis=0)
            for action in (batch.action, own)
        )
        return losses.cloning_loss(own, batch.action, theirs - ours, batch.demonstrated)

"""DDPG: Lillicrap et al., "Continuous control with deep reinforcement learning", 2016."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium import spaces

from jaxpar.agents import losses
from jaxpar.agents.networks import MLP, features
from jaxpar.agents.normalizer import Normalizer
from jaxpar.core.agent import Agent, hyperparameters
from jaxpar.core.collectives import average_gradients, in_any_seed
from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Transition


class Network(NamedTuple):
    params: PyTree
    target: PyTree
    """A slow average of `params`."""
    optimizer: optax.OptState


class State(NamedTuple):
    actor: Network
    critics: Network
    normalizer: Normalizer
    action_range: jax.Array
    reward_range: jax.Array
    actor_wait: jax.Array
    """Critic updates until the actor's next."""


class Explorer(NamedTuple):
    noise: jax.Array
    rank: jax.Array


@hyperparameters
class DDPG(Agent):
    hidden: tuple[int, ...] = setting(
        (128, 128, 128), "layer widths of each network", at_least=1, at_most=2**16
    )
    lr: float = setting(1e-3, "Adam's step size", above=0)
    gamma: float = setting(0.96, "discount", at_least=0, below=1)
    tau: float = setting(0.05, "step of a target network towards its own", above=0, at_most=1)
    actor_every: int = setting(2, "critic updates for each actor update", at_least=1, below=2**31)
    action_penalty: float = setting(0.3, "cost of the mean squared action", at_least=0)
    noise: float = setting(0.4, "mean exploration noise, with actions in [-1, 1]", at_least=0)
    noise_spread: float = setting(
        0.8, "envs get from 1 - this to 1 + this times the noise", at_least=0, at_most=1
    )
    noise_correlation: float = setting(0.8, "of the noise from step to step", at_least=0, below=1)
    random_actions: float = setting(0.05, "share of uniform actions", at_least=0, at_most=1)

    num_critics: ClassVar[int] = 1

    def init(self, key: jax.Array, env: Env) -> State:
        box = env.action_space
        if not (isinstance(box, spaces.Box) and box.is_bounded() and len(box.shape) == 1):
            raise JaxparError(f"{type(self).__name__} needs a bounded vector of actions, not {box}")
        inputs, action = features(env.observation_space.sample()), jnp.zeros(box.shape)
        actor_key, *critic_keys = jax.random.split(key, 1 + self.num_critics)
        actor = MLP(self.hidden, action.size).init(actor_key, inputs)["params"]
        critics = [
            MLP(self.hidden, 1).init(key, jnp.concatenate([inputs, action]))["params"]
            for key in critic_keys
        ]
        return State(
            actor=Network(actor, actor, optax.adam(self.lr).init(actor)),
            critics=Network(critics, critics, optax.adam(self.lr).init(critics)),
            normalizer=Normalizer.create(inputs.size),
            action_range=jnp.array([box.low, box.high], jnp.float32),
            reward_range=jnp.nan_to_num(jnp.array(env.reward_range, jnp.float32)),
            actor_wait=jnp.zeros((), jnp.int32),
        )

    def init_explorer(self, env: Env, rank: jax.Array) -> Explorer:
        return Explorer(jnp.zeros(env.action_space.shape), rank)

    def act(
        self, state: State, explorer: Explorer, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Explorer, None]:
        noise_key, coin_key, uniform_key = jax.random.split(key, 3)
        shape = explorer.noise.shape
        kept = jnp.where(first, 0.0, self.noise_correlation)
        noise = kept * explorer.noise + jnp.sqrt(1 - kept**2) * jax.random.normal(noise_key, shape)
        scale = self.noise * (1 + self.noise_spread * (2 * explorer.rank - 1))
        action = self._actor(state.actor.params, state.normalizer(features(obs)), shape[0])
        action = jnp.where(
            jax.random.bernoulli(coin_key, self.random_actions),
            jax.random.uniform(uniform_key, shape, minval=-1, maxval=1),
            jnp.clip(action + scale * noise, -1, 1),
        )
        return _to_env(action, state.action_range), explorer._replace(noise=noise), None

    def observe(self, state: State, rollout: Transition) -> tuple[State, Transition]:
        inputs = jax.vmap(jax.vmap(features))(rollout.obs)
        normalizer = state.normalizer.update(jnp.concatenate(inputs), ~rollout.diverged.ravel())
        return state._replace(normalizer=normalizer), rollout

    def update(self, state: State, batch: Transition, key: jax.Array) -> tuple[State, Metrics]:
        inputs = state.normalizer(jax.vmap(features)(batch.obs))
        next_inputs = state.normalizer(jax.vmap(features)(batch.next_obs))
        action, size = _from_env(batch.action, state.action_range), batch.action.shape[-1]

        next_action = self.smooth(self._actor(state.actor.target, next_inputs, size), key)
        next_value = self.values(state.critics.target, next_inputs, next_action).min(axis=0)
        target = losses.td_target(
            batch.reward, batch.terminated, next_value, self.gamma, state.reward_range
        )

        def critic_loss(params: PyTree) -> tuple[jax.Array, Metrics]:
            values = self.values(params, inputs, action)
            loss = losses.critic_loss(values, target)
            return loss, {"critic_loss": loss, "value": values.mean()}

        def actor_loss(params: PyTree) -> jax.Array:
            chosen = self._actor(params, inputs, size)
            (value,) = self.values(state.critics.params[:1], inputs, chosen)
            return losses.actor_loss(value, chosen, self.action_penalty)

        critic_gradients, metrics = jax.grad(critic_loss, has_aux=True)(state.critics.params)

        # Both gradients are taken at the same parameters, so they can share one collective.
        def with_actor() -> tuple[Network, PyTree]:
            both = average_gradients((jax.grad(actor_loss)(state.actor.params), critic_gradients))
            return self._descend(state.actor, both[0]), both[1]

        actor, averaged = jax.lax.cond(
            in_any_seed(state.actor_wait == 0),
            with_actor,
            lambda: (state.actor, average_gradients(critic_gradients)),
        )
        critics = self._descend(state.critics, averaged)
        wait = (state.actor_wait - 1) % self.actor_every
        return state._replace(actor=actor, critics=critics, actor_wait=wait), metrics

    def smooth(self, next_action: jax.Array, key: jax.Array) -> jax.Array:
        """The action at which the target critics are asked for the next value."""
        return next_action

    def values(self, critics: PyTree, inputs: jax.Array, action: jax.Array) -> jax.Array:
        """Every critic's value, as `[critic, batch]`, of normalised inputs and actions."""
        joined = jnp.concatenate([inputs, action], axis=-1)
        return jnp.stack([self._apply(params, joined, 1)[..., 0] for params in critics])

    def transferable(self, state: PyTree) -> PyTree:
        return state._replace(action_range=None, reward_range=None, actor_wait=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        # The slow average acts more steadily than the actor that it follows.
        return {
            "actor": state.actor.target,
            "normalizer": state.normalizer._asdict(),
            "action_range": state.action_range,
        }

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        inputs, action_range = (
            Normalizer(**params["normalizer"])(features(obs)),
            params["action_range"],
        )
        return _to_env(self._actor(params["actor"], inputs, action_range.shape[-1]), action_range)

    def _actor(self, params: PyTree, inputs: jax.Array, size: int) -> jax.Array:
        return jnp.tanh(self._apply(params, inputs, size))

    def _apply(self, params: PyTree, inputs: jax.Array, outputs: int) -> Any:
        return MLP(self.hidden, outputs).apply({"params": params}, inputs)

    def _descend(self, network: Network, gradients: PyTree) -> Network:
        updates, optimizer = optax.adam(self.lr).update(gradients, network.optimizer)
        params = optax.apply_updates(network.params, updates)
        return Network(
            params, optax.incremental_update(params, network.target, self.tau), optimizer
        )


def _to_env(action: jax.Array, action_range: jax.Array) -> jax.Array:
    """From the networks' [-1, 1] to the task's units."""
    low, high = action_range
    return jnp.clip((high + low) / 2 + action * (high - low) / 2, low, high)


def _from_env(action: jax.Array, action_range: jax.Array) -> jax.Array:
    low, high = action_range
    return (2 * action - high - low) / (high - low)

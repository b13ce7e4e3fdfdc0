"""ARS, version V2-t: Mania et al., "Simple random search provides a competitive approach to
reinforcement learning", 2018.

Each pair of envs tries one random direction in the policy's parameters, forwards and backwards.
Directions follow from a shared key, so devices exchange only scores.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxpar.agents import losses
from jaxpar.agents.actions import Bounds, Choices, MultiChoices
from jaxpar.agents.base import Agent
from jaxpar.agents.codec import SpaceCodec
from jaxpar.agents.networks import STATS, Activation, TrainState, apply_network, init_network
from jaxpar.core.collectives import gather_from_devices, own_env_ids
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.settings import setting
from jaxpar.core.types import Metrics, PyTree, Transition
from jaxpar.replay import Episodes, Replay


class State(NamedTuple):
    actor: TrainState
    codec: SpaceCodec
    key: jax.Array
    """For this iteration's directions."""


class Trial(NamedTuple):
    env: jax.Array
    score: jax.Array
    """Minus infinity if a step diverged. It then counts as the worst of the others."""


class ARS(Agent):
    hidden: tuple[int, ...] = ()
    activation: Activation = "tanh"
    lr: float = 0.02
    noise: float = setting(0.03, "standard deviation of the exploration noise", at_least=0)
    top_share: float = setting(0.25, "share of the directions that are used", above=0, at_most=1)
    survival_bonus: float = setting(0.0, "taken off each reward, so that standing still gains none")

    @property
    def learns_from(self) -> type[Replay]:
        return Episodes

    def optimizer(self, network: str) -> optax.GradientTransformation:
        return optax.sgd(self.lr)

    def init(self, key: jax.Array, env: BaseEnv) -> State:
        codec = SpaceCodec.create(self, env, Bounds, Choices, MultiChoices)
        (network_key, key), size = jax.random.split(key), codec.actions.size
        params = init_network(self.actor_network(size), network_key, codec.public.size, size)
        if STATS in params:
            raise JaxparError("ARS trains on no batches, so its network cannot keep batch_stats")
        return State(TrainState.create(params, self.optimizer("actor")), codec, key)

    def init_explorer(self, state: State, index: jax.Array, count: int) -> PyTree:
        if count % 2:
            raise JaxparError(f"ARS uses envs in pairs, so num_envs must be even, not {count}")
        (flat, unravel), sign = ravel_pytree(state.actor.params), 1 - 2 * (index % 2)
        return unravel(flat + sign * self.noise * _direction(state, index // 2))

    def act(
        self, state: State, explorer: PyTree, obs: PyTree, first: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, PyTree, None]:
        return self._decide(explorer, state.codec, obs), explorer, None

    def observe(self, state: State, rollout: Transition) -> tuple[State, Trial]:
        """An env scores the mean return of the episodes that ended, or else its return so far."""
        ended = rollout.done.sum(axis=1, keepdims=True)
        whole = jax.lax.cummax(jnp.int32(rollout.done), axis=1, reverse=True) > 0
        counted = whole | (ended == 0)
        total = jnp.sum(rollout.reward - self.survival_bonus, axis=1, keepdims=True, where=counted)
        failed = rollout.diverged.any(axis=1, keepdims=True)
        score = jnp.where(failed, -jnp.inf, total / jnp.maximum(ended, 1))
        trials = Trial(own_env_ids(len(total))[:, None], score)
        return self.update_statistics(state, rollout), trials

    def update(self, state: State, batch: Trial, key: jax.Array) -> tuple[State, Metrics]:
        trials = gather_from_devices(batch)
        scores = trials.score[jnp.argsort(trials.env)].reshape(-1, 2)
        sound = jnp.isfinite(scores)
        worst = jnp.where(sound.any(), scores.min(where=sound, initial=jnp.inf), 0.0)
        scores = jnp.where(sound, scores, worst)
        directions = jax.vmap(_direction, (None, 0))(state, jnp.arange(len(scores)))
        ascent = losses.direction_weights(scores, self.top_share) @ directions
        gradients = ravel_pytree(state.actor.params)[1](-ascent)
        actor = state.actor.apply_gradients(gradients, self.optimizer("actor"))
        state = state._replace(actor=actor, key=jax.random.split(state.key)[0])
        return state, {"score": scores.mean(), "score_spread": scores.std()}

    def transferable(self, state: PyTree) -> PyTree:
        return super().transferable(state)._replace(key=None)

    def policy_params(self, state: State) -> dict[str, Any]:
        return state.codec.policy_params(state.actor.params)

    def policy(self, params: dict[str, Any], obs: PyTree) -> jax.Array:
        return self._decide(params["actor"], SpaceCodec.of_policy(params), obs)

    def _decide(self, params: PyTree, codec: SpaceCodec, obs: PyTree) -> jax.Array:
        network = self.actor_network(codec.actions.size)
        return codec.actions.decide(apply_network(network, params, codec.public(obs)))


def _direction(state: State, pair: jax.Array) -> jax.Array:
    key = jax.random.fold_in(jax.random.split(state.key)[1], pair)
    return jax.random.normal(key, ravel_pytree(state.actor.params)[0].shape)

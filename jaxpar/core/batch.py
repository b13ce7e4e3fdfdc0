"""A batch of envs that reset themselves: all that the engine sees of a task."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpar.core.collectives import in_any_seed
from jaxpar.core.env import Env
from jaxpar.core.types import Metrics, Outcome, PyTree, Transition, all_finite, select


class EnvState(NamedTuple):
    """Envs in mid-episode. Every array starts with the env axis."""

    state: PyTree
    obs: PyTree
    step: jax.Array
    episode_return: jax.Array
    key: jax.Array
    """For the next reset."""


class EnvBatch:
    max_evaluated = 1024
    """Envs at a time outside training, so that memory does not grow with the episodes."""

    def __init__(self, env: Env):
        self.env = env

    def reset(self, keys: jax.Array) -> EnvState:
        def reset_one(key: jax.Array) -> EnvState:
            key, next_key = jax.random.split(key)
            state, obs = self.env.reset(key)
            return EnvState(state, obs, jnp.zeros((), jnp.int32), jnp.zeros(()), next_key)

        return jax.vmap(reset_one)(keys)

    def raise_faults(self) -> None:
        if self.env.physics:
            self.env.physics.raise_faults()

    def restored(self, worlds: EnvState) -> None:
        """Take note that these `[device, seed, env]` worlds have come from a checkpoint."""

    def step(self, worlds: EnvState, actions: jax.Array) -> tuple[EnvState, Transition, Metrics]:
        """Step, then restart the envs that are done.

        The metrics describe each episode so far, and so the whole of one that has just ended.
        """
        with jax.named_scope("physics"):
            worlds, transition, metrics = self._advance(worlds, actions)
        done = transition.done
        # Most steps end no episode, and a reset may cost as much as a step.
        worlds = jax.lax.cond(
            in_any_seed(done.any()),
            lambda: select(done, self._restart(worlds, done), worlds),
            lambda: worlds,
        )
        return worlds, transition, metrics

    def step_shapes(self) -> Transition:
        """The shapes and types of one env's step."""

        def one_step(keys: jax.Array) -> Transition:
            action = jnp.asarray(self.env.action_space.sample())
            return jax.tree.map(lambda x: x[0], self._advance(self.reset(keys), action[None])[1])

        return jax.eval_shape(one_step, jax.random.PRNGKey(0)[None])

    def _restart(self, worlds: EnvState, done: jax.Array) -> EnvState:
        """New episodes, of which only those that are `done` will be used."""
        return self.reset(worlds.key)

    def _advance(
        self, worlds: EnvState, actions: jax.Array
    ) -> tuple[EnvState, Transition, Metrics]:
        # A NaN action counts as a divergence below. MuJoCo would also print a warning for it.
        state, outcome = jax.vmap(self.env.step)(worlds.state, jnp.nan_to_num(actions))
        return jax.vmap(self._account)(worlds, actions, state, outcome)

    def _account(
        self, world: EnvState, action: jax.Array, state: PyTree, outcome: Outcome
    ) -> tuple[EnvState, Transition, Metrics]:
        values = (world.obs, action, jnp.float32(outcome.reward), outcome.obs, outcome.info)
        diverged = ~all_finite(values) | outcome.diverged
        reported = {name: jnp.float32(value) for name, value in outcome.metrics.items()}
        (obs, action, reward, next_obs, info), reported = jax.tree.map(
            lambda x: jnp.where(diverged, jnp.zeros_like(x), x), (values, reported)
        )
        steps, episode_return = world.step + 1, world.episode_return + reward
        transition = Transition(
            obs,
            action,
            reward,
            next_obs,
            terminated=~diverged & outcome.terminated,
            truncated=steps >= self.env.horizon,
            diverged=diverged,
            step=world.step,
            info=info,
        )
        metrics = {**reported, "return": episode_return, "length": jnp.float32(steps)}
        return EnvState(state, outcome.obs, steps, episode_return, world.key), transition, metrics

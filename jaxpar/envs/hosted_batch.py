"""A batch whose worlds live on the host, and are called from inside the program."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpar.core.batch import EnvBatch, EnvState
from jaxpar.core.env import Env
from jaxpar.core.host_calls import host_call
from jaxpar.core.hosted import HostedEnv
from jaxpar.core.types import Metrics, PyTree, Transition

_POOLS = itertools.count()


def batch_of(env: Env) -> EnvBatch:
    return HostedBatch(env) if isinstance(env, HostedEnv) else EnvBatch(env)


class Episode(NamedTuple):
    """A Python object cannot be checkpointed, but these bring it back."""

    seed: jax.Array
    actions: jax.Array


class HostedBatch(EnvBatch):
    """Each call to the host takes the last one's observations, which keeps the calls in order."""

    env: HostedEnv
    max_evaluated = 10

    def __init__(self, env: HostedEnv):
        super().__init__(env)
        self._pool = next(_POOLS)

    def reset(self, keys: jax.Array) -> EnvState:
        return self._start(keys, jnp.ones(len(keys), bool), after=None)

    def restored(self, worlds: EnvState) -> None:
        (seeds, actions), steps = jax.tree.map(
            lambda x: np.asarray(x)[0, 0], (worlds.state, worlds.step)
        )
        self.env.replay(self._pool, seeds, actions, steps)

    def _restart(self, worlds: EnvState, done: jax.Array) -> EnvState:
        return self._start(worlds.key, done, after=worlds.obs)

    def _start(self, keys: jax.Array, chosen: jax.Array, after: PyTree) -> EnvState:
        keys, next_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        seeds, count, space = jax.vmap(jax.random.bits)(keys), len(keys), self.env.action_space
        obs = self._call(self.env.start, self.env.blank.obs, after, seeds, chosen)
        dtype = jax.dtypes.canonicalize_dtype(space.dtype)
        episode = Episode(seeds, jnp.zeros((count, self.env.horizon, *space.shape), dtype))
        return EnvState(episode, obs, jnp.zeros(count, jnp.int32), jnp.zeros(count), next_keys)

    def _advance(
        self, worlds: EnvState, actions: jax.Array
    ) -> tuple[EnvState, Transition, Metrics]:
        taken, (seeds, history) = jnp.nan_to_num(actions), worlds.state
        outcome, cut = self._call(self.env.advance, (self.env.blank, np.False_), worlds.obs, taken)
        episode = Episode(seeds, history.at[jnp.arange(len(seeds)), worlds.step].set(taken))
        worlds, step, metrics = jax.vmap(self._account)(worlds, actions, episode, outcome)
        return worlds, step._replace(truncated=step.truncated | cut), metrics

    def _call(self, method: PyTree, blank: PyTree, after: PyTree, *arguments: jax.Array) -> PyTree:
        count, call = len(arguments[0]), functools.partial(method, self._pool)
        like = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), blank)
        return host_call(lambda given: call(*given[0]), like, (arguments, after), pure=False)

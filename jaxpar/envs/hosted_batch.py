"""A batch whose envs live on the host, and are called from inside the program."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpar.core.batch import EnvBatch, EnvState
from jaxpar.core.host_calls import host_call
from jaxpar.core.types import Outcome, PyTree

_POOLS = itertools.count()


class Recording(NamedTuple):
    """A Python object cannot be checkpointed, but these bring it back."""

    seed: jax.Array
    actions: jax.Array


class HostedBatch(EnvBatch):
    """Each call to the host takes the last one's observations, which keeps the calls in order."""

    max_evaluated, max_devices = 10, 1

    def __init__(self, env: Any):
        super().__init__(env)
        self._pool = next(_POOLS)

    def restored(self, envs: EnvState) -> None:
        (seeds, actions), steps = jax.tree.map(
            lambda x: np.asarray(x)[0, 0], (envs.state, envs.step)
        )
        self.env.replay(self._pool, seeds, actions, steps)

    def _start(
        self, keys: jax.Array, curriculum: PyTree, needed: jax.Array, after: PyTree
    ) -> tuple[Recording, PyTree]:
        seeds, space = jax.vmap(jax.random.bits)(keys), self.env.action_space
        obs = self._call(self.env.start, self.env.blank.obs, after, seeds, needed)
        dtype = jax.dtypes.canonicalize_dtype(space.dtype)
        return Recording(seeds, jnp.zeros((len(keys), self.env.horizon, *space.shape), dtype)), obs

    def _simulate(self, envs: EnvState, actions: jax.Array) -> tuple[Recording, Outcome, jax.Array]:
        outcome, cut = self._call(self.env.advance, (self.env.blank, np.False_), envs.obs, actions)
        seeds, taken = envs.state
        taken = taken.at[jnp.arange(len(seeds)), envs.step].set(actions)
        return Recording(seeds, taken), outcome, cut

    def _call(self, method: PyTree, blank: PyTree, after: PyTree, *arguments: jax.Array) -> PyTree:
        count, call = len(arguments[0]), functools.partial(method, self._pool)
        like = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), blank)
        return host_call(lambda given: call(*given[0]), like, (arguments, after), pure=False)

"""What an on-policy agent has in place of replay: shuffled passes over its newest rollout."""

import jax

from jaxpar.core.types import PyTree, zeros_like


class Minibatches:
    steps_until_ready = 1

    def init(self, rollout: PyTree) -> PyTree:
        return zeros_like(rollout)

    def add(self, state: PyTree, rollout: PyTree) -> PyTree:
        return rollout

    def in_hindsight(self, state: PyTree, rollout: PyTree) -> None:
        return None

    def batches(self, state: PyTree, key: jax.Array, count: int, size: int) -> PyTree:
        envs, steps = jax.tree.leaves(state)[0].shape[:2]
        keys = jax.random.split(key, -(-count * size // (envs * steps)))
        passes = jax.vmap(lambda key: jax.random.permutation(key, envs * steps))(keys)
        rows = passes.ravel()[: count * size].reshape(count, size)
        return jax.tree.map(lambda x: x[rows // steps, rows % steps], state)

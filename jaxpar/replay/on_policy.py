"""What on-policy agents learn from: their newest rollout, as their `observe` has prepared it."""

import jax

from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree, zeros_like
from jaxpar.replay.base import Replay


class Minibatches(Replay):
    """Shuffled passes over the `[env, time]` steps."""

    on_policy = True

    def init(self, rollout: PyTree) -> PyTree:
        return zeros_like(rollout)

    def add(self, state: PyTree, rollout: PyTree) -> PyTree:
        return rollout

    def batches(self, state: PyTree, key: jax.Array, count: int, size: int) -> PyTree:
        envs, steps = jax.tree.leaves(state)[0].shape[:2]
        keys = jax.random.split(key, -(-count * size // (envs * steps)))
        passes = jax.vmap(lambda key: jax.random.permutation(key, envs * steps))(keys)
        rows = passes.ravel()[: count * size].reshape(count, size)
        return jax.tree.map(lambda x: x[rows // steps, rows % steps], state)


class Sequences(Minibatches):
    """Shuffled passes over whole envs' rollouts, so that a batch is `[sequence, time]`."""

    @property
    def steps_in_row(self) -> int:
        return self.rollout_steps

    @classmethod
    def batching(
        cls, num_envs: int, rollout_steps: int, batch_size: int, replay_ratio: float
    ) -> tuple[int, int]:
        if batch_size % rollout_steps:
            raise JaxparError(
                f"a batch holds whole sequences of rollout_steps, so batch_size {batch_size} must "
                f"be a multiple of {rollout_steps}"
            )
        updates, _ = super().batching(num_envs, rollout_steps, batch_size, replay_ratio)
        return updates, batch_size // rollout_steps

    def batches(self, state: PyTree, key: jax.Array, count: int, size: int) -> PyTree:
        return super().batches(jax.tree.map(lambda x: x[:, None], state), key, count, size)


class Episodes(Minibatches):
    """One update, from one row for each env. Each rollout starts new episodes."""

    episodic = True

    @classmethod
    def batching(
        cls, num_envs: int, rollout_steps: int, batch_size: int, replay_ratio: float
    ) -> tuple[int, int]:
        return 1, num_envs

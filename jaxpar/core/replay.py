"""What the engine asks of a store of experience."""

from typing import Protocol

import jax

from jaxpar.core.types import PyTree, Transition


class Replay(Protocol):
    """Pure functions over a state whose every array starts with this device's env axis."""

    def init(self, rollout: Transition) -> PyTree:
        """An empty state for `[env, time]` rollouts of these shapes and types."""

    def add(self, state: PyTree, rollout: Transition) -> PyTree:
        """The state with `rollout` stored."""

    def batches(self, state: PyTree, key: jax.Array, count: int, size: int) -> Transition:
        """The batches for one iteration's updates, as `[count, size]`."""

"""What the engine asks of a store of experience."""

from typing import Protocol

import jax

from jaxpar.core.types import PyTree


class Replay(Protocol):
    """Pure functions over a state whose every array starts with this device's env axis."""

    @property
    def steps_until_ready(self) -> int:
        """Steps of each env before a batch can be drawn."""

    def init(self, rollout: PyTree) -> PyTree:
        """An empty state for `[env, time]` rollouts of these shapes and types."""

    def add(self, state: PyTree, rollout: PyTree) -> PyTree:
        """The state with `rollout` stored."""

    def in_hindsight(self, state: PyTree, rollout: PyTree) -> PyTree:
        """A stored rollout with goals that it achieved, or None if batches get no such goals."""

    def batches(self, state: PyTree, key: jax.Array, count: int, size: int) -> PyTree:
        """The batches for one iteration's updates, as `[count, size]`."""

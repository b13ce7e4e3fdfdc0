"""What an agent learns from: a store of experience, and the batches that are drawn from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax

from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree
from jaxpar.replay.settings import ReplaySettings


@dataclass(eq=False)
class Replay(ABC):
    """Pure functions over a state whose every array starts with this device's env axis."""

    settings: ReplaySettings
    env: BaseEnv
    num_envs: int
    rollout_steps: int
    demonstrated: bool = False

    on_policy: ClassVar[bool] = False
    """It holds only the newest rollout of the current policy."""
    episodic: ClassVar[bool] = False
    """Each rollout starts new episodes and new explorers."""

    @classmethod
    def batching(
        cls, num_envs: int, rollout_steps: int, batch_size: int, replay_ratio: float
    ) -> tuple[int, int]:
        """The updates in an iteration, and the rows in each."""
        steps = num_envs * rollout_steps
        if (updates := round(replay_ratio * steps / batch_size)) < 1:
            raise JaxparError(
                f"replay_ratio {replay_ratio:g} gives no update of {batch_size:,} for an "
                f"iteration of {steps:,} steps. Raise it or rollout_steps, or lower batch_size."
            )
        return updates, batch_size

    def check_sizes(self) -> None:
        """Refuse sizes that it cannot work with, before anything is traced."""
        return

    @property
    def steps_in_row(self) -> int:
        """The steps that networks see for each row of a batch."""
        return 1

    @property
    def steps_until_ready(self) -> int:
        """Steps of each env before a batch can be drawn."""
        return 1

    @abstractmethod
    def init(self, rollout: PyTree) -> PyTree:
        """An empty state for `[env, time]` rollouts of these shapes and types."""

    @abstractmethod
    def add(self, state: PyTree, rollout: PyTree) -> PyTree:
        """The state with `rollout` stored."""

    def in_hindsight(self, state: PyTree, rollout: PyTree) -> PyTree:
        """A stored rollout with goals that it achieved, or None if batches get no such goals."""
        return None

    @abstractmethod
    def batches(self, state: PyTree, key: jax.Array, count: int, size: int) -> PyTree:
        """The batches for one iteration's updates, as `[count, size]`."""

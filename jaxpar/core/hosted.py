"""A task that is not a pure function: its worlds are Python objects, kept on the host."""

from abc import abstractmethod
from typing import Any, NoReturn

import jax
import numpy as np

from jaxpar.core.env import Env
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import Outcome, PyTree


class HostedEnv(Env):
    """Its methods take and give NumPy batches. `pool` names one batch of worlds among several."""

    blank: Outcome
    """One world's outcome, for its shapes and types."""
    name: str
    source: Any
    """One of its worlds, to look at."""

    @abstractmethod
    def start(self, pool: int, seeds: np.ndarray, chosen: np.ndarray) -> PyTree:
        """Start an episode in the `chosen` worlds. Only their observations are meant."""

    @abstractmethod
    def advance(self, pool: int, actions: np.ndarray) -> tuple[Outcome, np.ndarray]:
        """Each world's outcome, and whether the task itself cut its episode short."""

    @abstractmethod
    def replay(self, pool: int, seeds: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> None:
        """Start every world, and play the first `steps` of its actions."""

    def reset(self, key: jax.Array) -> NoReturn:
        raise JaxparError("a Gymnasium task has no pure reset or step, so JAX cannot call it")

    def step(self, state: Any, action: jax.Array) -> NoReturn:
        self.reset(action)

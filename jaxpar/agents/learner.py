"""An agent with all that it has learned, for looking into."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxpar.agents.base import Agent
from jaxpar.agents.networks import TrainState
from jaxpar.agents.policy import Policy, as_arrays
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32, with_exact_products
from jaxpar.core.types import PyTree, shapes_of


@dataclass(frozen=True, eq=False, repr=False)
class Learner:
    agent: Agent
    state: PyTree
    """The agent's own: networks, optimisers and normalisers."""
    env: BaseEnv

    @property
    def params(self) -> dict[str, PyTree]:
        """Of each network, such as `actor` and `critics`."""
        parts = self.state._asdict().items()
        return {name: part.params for name, part in parts if isinstance(part, TrainState)}

    @property
    def policy(self) -> Policy:
        return Policy.of(self.agent, self.agent.policy_params(self.state), self.env)

    @in_float32
    @with_exact_products
    def value(self, obs: PyTree, action: Any = None) -> np.ndarray:
        """The critic's expected return for a raw observation, or for a batch, in the task's units.

        It is that of `action` if one is given, and otherwise that of following the policy.
        """
        obs, batch = as_arrays(obs, shapes_of(self.env.observation_space.sample()))
        if action is not None:
            action, wanted = np.asarray(action), batch + self.env.action_space.shape
            if action.shape != wanted:
                raise JaxparError(f"the action must have shape {wanted}, not {action.shape}")
        given = (obs, action) if batch else jax.tree.map(lambda x: x[None], (obs, action))
        return np.array(_value(self.agent, self.state, *given)).reshape(batch)


@jax.jit
def _value(agent: Agent, state: PyTree, obs: PyTree, action: jax.Array | None) -> jax.Array:
    return agent.value(state, obs, action)

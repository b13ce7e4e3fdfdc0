"""What most goal tasks have in common, with the rewards of Gymnasium-Robotics."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxpar.core.env import GoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, PyTree, Verdict


class ReachingEnv(GoalEnv):
    """Success is being within `tolerance` of the goal. It does not end the episode."""

    horizon = 50
    tolerance: float

    def __init__(self, observed: int, goal: int, actions: int, dense: bool = False):
        """The sizes of the observation, the goal and the action, which is in [-1, 1]."""
        sizes = {OBSERVATION: observed, ACHIEVED: goal, DESIRED: goal}
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, (size,)) for name, size in sizes.items()}
        )
        self.action_space = spaces.Box(-1.0, 1.0, (actions,))
        self.dense = dense

    def judge(self, achieved: jax.Array, goal: jax.Array, info: PyTree) -> Verdict:
        distance = jnp.linalg.norm(achieved - goal)
        reward = -distance if self.dense else -(distance > self.tolerance).astype(jnp.float32)
        return Verdict(reward, terminated=jnp.array(False), success=distance < self.tolerance)

"""The bit-flipping task of Andrychowicz et al., "Hindsight Experience Replay", 2017."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxpar.core.env import GoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Outcome, PyTree, Verdict


class BitFlip(GoalEnv):
    """An action flips one bit. The episode ends when all match the goal. The state is observed."""

    def __init__(self, bits: int):
        self.horizon, self.action_space = bits, spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            {name: spaces.MultiBinary(bits) for name in (OBSERVATION, ACHIEVED, DESIRED)}
        )

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        bits, goal = jnp.int8(jax.random.bernoulli(key, shape=(2, self.horizon)))
        obs = {OBSERVATION: bits, ACHIEVED: bits, DESIRED: goal}
        return obs, obs

    def step(self, state: PyTree, action: jax.Array) -> tuple[PyTree, Outcome]:
        bits = state[ACHIEVED] ^ (jnp.arange(self.horizon) == action)
        obs = {**state, OBSERVATION: bits, ACHIEVED: bits}
        return obs, self.outcome(obs)

    def judge(self, achieved: jax.Array, goal: jax.Array, info: PyTree) -> Verdict:
        success = (achieved == goal).all()
        return Verdict(success - 1.0, terminated=success, success=success)

"""Gymnasium's CartPole-v1 and Pendulum-v1, in plain JAX."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxpar.core.env import Env
from jaxpar.core.types import Outcome


class CartPole(Env):
    """The state is the observation: the cart's position and speed, then the pole's."""

    GRAVITY, FORCE, PERIOD = 9.8, 10.0, 0.02
    POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
    MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)

    horizon, period = 500, PERIOD

    def __init__(self) -> None:
        high = np.array([2 * self.MAX_POSITION, np.inf, 2 * self.MAX_ANGLE, np.inf], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(2)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        share = self.POLE_MASS / self.TOTAL_MASS
        push = jnp.where(action == 1, self.FORCE, -self.FORCE) / self.TOTAL_MASS
        push += share * self.HALF_LENGTH * spin**2 * sin
        turning = (self.GRAVITY * sin - cos * push) / (self.HALF_LENGTH * (4 / 3 - share * cos**2))
        speeding = push - share * self.HALF_LENGTH * turning * cos
        state = state + self.PERIOD * jnp.stack([speed, speeding, spin, turning])
        fell = (jnp.abs(state[0]) > self.MAX_POSITION) | (jnp.abs(state[2]) > self.MAX_ANGLE)
        return state, Outcome(state, jnp.float32(1), fell)


class Pendulum(Env):
    """A rod of unit mass and length. The state is its angle from upright, and its spin."""

    GRAVITY, PERIOD, MAX_SPIN, MAX_TORQUE = 10.0, 0.05, 8.0, 2.0

    horizon, period = 200, PERIOD

    def __init__(self) -> None:
        high = np.array([1, 1, self.MAX_SPIN], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-self.MAX_TORQUE, self.MAX_TORQUE, (1,))

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.array([math.pi, 1.0]) * jax.random.uniform(key, (2,), minval=-1)
        return state, self._observe(state)

    def step(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        (angle, spin), torque = state, jnp.clip(action[0], -self.MAX_TORQUE, self.MAX_TORQUE)
        cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += self.PERIOD * (1.5 * self.GRAVITY * jnp.sin(angle) + 3 * torque)
        spin = jnp.clip(spin, -self.MAX_SPIN, self.MAX_SPIN)
        angle = (angle + self.PERIOD * spin + math.pi) % math.tau - math.pi
        state = jnp.stack([angle, spin])
        return state, Outcome(self._observe(state), -cost)

    def _observe(self, state: jax.Array) -> jax.Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

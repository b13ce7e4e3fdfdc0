"""Between a network's actions and the task's."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxpar.core.errors import JaxparError


class Bounds(NamedTuple):
    """Continuous actions, which networks see in [-1, 1]."""

    low: jax.Array
    high: jax.Array

    @property
    def size(self) -> int:
        return self.low.shape[-1]

    def to_env(self, action: jax.Array) -> jax.Array:
        low, high = self
        return jnp.clip((high + low) / 2 + action * (high - low) / 2, low, high)

    def from_env(self, action: jax.Array) -> jax.Array:
        low, high = self
        return (2 * action - high - low) / jnp.where(high > low, high - low, 1)

    def as_stored(self, action: jax.Array) -> jax.Array:
        """A dimension whose bounds are equal is 0 in replay, and a critic knows no other value."""
        return jnp.where(self.high > self.low, action, 0.0)

    def decide(self, outputs: jax.Array) -> jax.Array:
        return self.to_env(outputs)


class Choices(NamedTuple):
    """Discrete actions, which networks see counted from 0."""

    values: jax.Array

    @property
    def size(self) -> int:
        return self.values.shape[-1]

    def to_env(self, action: jax.Array) -> jax.Array:
        return self.values[0] + action

    def from_env(self, action: jax.Array) -> jax.Array:
        return action - self.values[0]

    def decide(self, outputs: jax.Array) -> jax.Array:
        return self.to_env(outputs.argmax())


class MultiChoices(NamedTuple):
    """Several discrete actions at once. Networks give each as many outputs as the widest needs."""

    start: jax.Array
    allowed: jax.Array
    """As `[choice, option]`."""

    @property
    def size(self) -> int:
        return self.allowed.size

    def to_env(self, action: jax.Array) -> jax.Array:
        return self.start + action.reshape(self.start.shape)

    def logits(self, outputs: jax.Array) -> jax.Array:
        outputs = outputs.reshape(*outputs.shape[:-1], *self.allowed.shape)
        return jnp.where(self.allowed, outputs, -1e30)

    def decide(self, outputs: jax.Array) -> jax.Array:
        return self.to_env(self.logits(outputs).argmax(axis=-1))


Actions: TypeAlias = Bounds | Choices | MultiChoices
KINDS: dict[type[Actions], str] = {
    Bounds: "a bounded vector of actions",
    Choices: "discrete actions",
    MultiChoices: "MultiDiscrete ones",
}


def actions_of(space: Space, agent: str, kinds: tuple[type[Actions], ...]) -> Actions:
    """`space` as one of the `kinds` that `agent` can work with."""
    is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
    if Bounds in kinds and is_vector and space.is_bounded():
        return Bounds(jnp.float32(space.low), jnp.float32(space.high))
    if Choices in kinds and isinstance(space, spaces.Discrete):
        return Choices(int(space.start) + jnp.arange(int(space.n)))
    if MultiChoices in kinds and isinstance(space, spaces.MultiDiscrete):
        allowed = np.arange(space.nvec.max()) < space.nvec.reshape(-1, 1)
        return MultiChoices(jnp.int32(space.start), jnp.asarray(allowed))
    raise JaxparError(f"{agent} needs {' or '.join(KINDS[kind] for kind in kinds)}, not {space}")

"""From an observation of any nesting to one normalised vector."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxpar.agents.normalizer import Normalizer
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import ACHIEVED, DESIRED, PyTree, Transition, by_path


class ObsPreprocessor(NamedTuple):
    """It is made of arrays alone, so that a policy's file describes the policy's inputs."""

    parts: dict[str, jax.Array]
    """For each part that it reads, the categories that it tells apart. A number has none."""
    normalizer: Normalizer

    @classmethod
    def create(cls, space: Space, paths: Iterable[str], min_std: float = 0.0) -> "ObsPreprocessor":
        categories = by_path(_categories(space))
        parts = {part_name(path): jnp.asarray(categories[path]) for path in paths}
        return cls(parts, Normalizer.create(_features(parts, space.sample()).size, min_std))

    @property
    def size(self) -> int:
        return self.normalizer.mean.shape[-1]

    def __call__(self, obs: PyTree) -> jax.Array:
        return self.normalizer(_features(self.parts, obs))

    def batch(self, obs: PyTree) -> jax.Array:
        return jax.vmap(self.__call__)(obs)

    def observe(self, rollout: Transition) -> "ObsPreprocessor":
        rows = jax.vmap(jax.vmap(lambda obs: _features(self.parts, obs)))(rollout.obs)
        normalizer = self.normalizer.update(rows.reshape(-1, self.size), ~rollout.diverged.ravel())
        return self._replace(normalizer=normalizer)


def _features(parts: dict[str, jax.Array], obs: PyTree) -> jax.Array:
    """Categories are one-hot, and an achieved goal becomes the way from it to the goal."""
    given = {part_name(path): jnp.asarray(part) for path, part in by_path(obs).items()}
    numbers = {
        name: jnp.float32(given[name][..., None] == categories if categories.size else given[name])
        for name, categories in sorted(parts.items())
    }
    achieved, desired = part_name(ACHIEVED), part_name(DESIRED)
    if achieved in numbers and desired in numbers:
        numbers[achieved] = numbers[desired] - numbers[achieved]
    return jnp.concatenate([part.ravel() for part in numbers.values()])


def part_name(path: str) -> str:
    return ".".join(["obs", *path.split("/")]) if path else "obs"


def _categories(space: Space) -> PyTree:
    match space:
        case spaces.Dict():
            return {key: _categories(part) for key, part in space.items()}
        case spaces.Tuple():
            return tuple(map(_categories, space))
        case spaces.Discrete():
            return space.start + np.arange(space.n)
        case spaces.MultiDiscrete():
            return space.start[..., None] + np.arange(space.nvec.max())
        case spaces.Box() | spaces.MultiBinary():
            return np.zeros(0, int)
    raise JaxparError(f"observations must be arrays, in any tuples and dicts, but one is {space}")

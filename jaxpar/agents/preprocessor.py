"""From an observation of any nesting to one normalised vector."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax.tree_util import Partial

from jaxpar.agents.normalizer import Normalizer
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import ACHIEVED, DESIRED, PyTree, Transition, by_path


class ObsPreprocessor(NamedTuple):
    """Its arrays describe its inputs, so that a policy's file does too."""

    parts: dict[str, jax.Array]
    """For each part that it reads, the categories that it tells apart. A number has none."""
    normalizer: Normalizer
    goal_features: Partial | None = None
    """The task's own. As a `Partial` it is a pytree with no arrays, and passes through `jit`."""

    @classmethod
    def create(
        cls,
        space: Space,
        paths: Iterable[str],
        min_std: float = 0.0,
        goal_features: Callable[[PyTree], jax.Array] | None = None,
    ) -> "ObsPreprocessor":
        categories = by_path(_categories(space))
        parts = {part_name(path): jnp.asarray(categories[path]) for path in paths}
        made = cls(parts, Normalizer.create(0), Partial(goal_features) if goal_features else None)
        size = jax.eval_shape(made.features, space.sample()).size
        return made._replace(normalizer=Normalizer.create(size, min_std))

    @property
    def size(self) -> int:
        return self.normalizer.mean.shape[-1]

    def __call__(self, obs: PyTree) -> jax.Array:
        return self.normalizer(self.features(obs))

    def batch(self, obs: PyTree) -> jax.Array:
        return jax.vmap(self.__call__)(obs)

    def observe(self, rollout: Transition) -> "ObsPreprocessor":
        rows = jax.vmap(jax.vmap(self.features))(rollout.obs)
        normalizer = self.normalizer.update(rows.reshape(-1, self.size), ~rollout.diverged.ravel())
        return self._replace(normalizer=normalizer)

    def features(self, obs: PyTree) -> jax.Array:
        """Categories are one-hot, and `achieved_goal` becomes `desired_goal - achieved_goal`."""
        given = {part_name(path): jnp.asarray(part) for path, part in by_path(obs).items()}
        if self.goal_features:  # It finds None for a part that is for critics only.
            shown = [part if name in self.parts else None for name, part in given.items()]
            features = self.goal_features(jax.tree.unflatten(jax.tree.structure(obs), shown))
            return jnp.float32(features).ravel()
        numbers = {
            name: jnp.float32(given[name][..., None] == options if options.size else given[name])
            for name, options in sorted(self.parts.items())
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

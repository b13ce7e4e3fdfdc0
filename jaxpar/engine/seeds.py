"""Independent agents side by side in one program, along a leading seed axis."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpar.agents.base import Agent
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree


def over_seeds(function: Callable[..., Any], in_axes: tuple[int | None, ...]) -> Callable[..., Any]:
    """`jax.vmap`, except that a lone seed keeps the plain program, which is quicker to trace."""

    def mapped(*args: PyTree) -> PyTree:
        pairs = list(zip(args, in_axes, strict=True))
        if len(jax.tree.leaves([arg for arg, axis in pairs if axis == 0])[0]) > 1:
            return jax.vmap(function, in_axes)(*args)
        alone = [
            arg if axis is None else jax.tree.map(lambda x: x.squeeze(0), arg)
            for arg, axis in pairs
        ]
        return jax.tree.map(lambda x: x[None], function(*alone))

    return mapped


def stack_agents(agents: Sequence[Agent]) -> Agent:
    """One agent whose traced hyperparameters have a value for each seed."""
    return jax.tree.map(lambda *values: np.array(values, np.float32), *agents)


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**31:
        raise JaxparError(f"seed must be at least 0 and below {2**31}, not {seed}")


def seed_keys(seeds: Sequence[int], stream: int) -> np.ndarray:
    """A key for each seed. Different streams are independent."""
    return np.stack([jax.random.fold_in(jax.random.PRNGKey(seed), stream) for seed in seeds])


def unstack(tree: PyTree) -> list[PyTree]:
    """Each seed's part of `tree`, on the host."""
    tree = jax.device_get(tree)
    count = len(jax.tree.leaves(tree)[0])
    return [jax.tree.map(lambda x, seed=seed: x[seed], tree) for seed in range(count)]

"""Averages that are gathered on the devices and finished on the host."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpar.core.types import Metrics
from jaxpar.engine.seeds import unstack


class Mean(NamedTuple):
    total: jax.Array
    weight: jax.Array


Tally: TypeAlias = dict[str, Mean]


def tally(prefix: str, metrics: Metrics, where: ArrayLike = True) -> Tally:
    """The metrics' means over their entries that `where` marks, each named `prefix/name`."""
    return {
        f"{prefix}/{name}": Mean(
            jnp.sum(value, where=where, dtype=jnp.float32),
            jnp.sum(jnp.broadcast_to(where, value.shape), dtype=jnp.float32),
        )
        for name, value in metrics.items()
    }


def merge(first: Tally, second: Tally) -> Tally:
    return jax.tree.map(lambda a, b: a + b, first, second)


def means(counted: Tally) -> list[dict[str, float]]:
    """Each seed's means as plain numbers, leaving out any that nothing was counted for."""
    return [
        {name: float(total) / float(weight) for name, (total, weight) in own.items() if weight}
        for own in unstack(counted)
    ]

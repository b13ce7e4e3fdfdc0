"""Averages that are gathered on the devices and finished on the host."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpar.core.types import Metrics


class Mean(NamedTuple):
    total: Any
    weight: Any


MetricSums: TypeAlias = dict[str, Mean]


def sum_metrics(prefix: str, metrics: Metrics, where: ArrayLike = True) -> MetricSums:
    """The metrics' means over their entries that `where` marks, each named `prefix/name`."""
    return {
        f"{prefix}/{name}": Mean(
            jnp.sum(value, where=where, dtype=jnp.float32),
            jnp.sum(jnp.broadcast_to(where, value.shape), dtype=jnp.float32),
        )
        for name, value in metrics.items()
    }


def sum_finite_metrics(prefix: str, metrics: Metrics, where: jax.Array) -> MetricSums:
    """As `sum_metrics`, for a task's metrics, which may be NaN where they mean nothing."""
    parts = (sum_metrics(prefix, {name: x}, where & jnp.isfinite(x)) for name, x in metrics.items())
    return {name: mean for part in parts for name, mean in part.items()}


def accumulate(so_far: MetricSums, rows: MetricSums) -> MetricSums:
    """Add rows to sums of plain numbers, one at a time, so that their grouping has no effect."""

    def add(start: float, values: np.ndarray) -> float:
        return float(np.cumsum(np.append(np.float64(start), values))[-1])

    return {name: Mean(*map(add, so_far.get(name, (0, 0)), mean)) for name, mean in rows.items()}


def means(counted: MetricSums) -> dict[str, float]:
    """The means over all rows, leaving out any that nothing was counted for."""
    sums = accumulate({}, counted)
    return {name: total / weight for name, (total, weight) in sums.items() if weight}

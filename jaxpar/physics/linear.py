"""MJX's small linear algebra, in forms that a GPU's compiler can fuse with its neighbours.

A library call or a matrix product is a kernel of its own, with its operands copied into place.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve

LONGEST_WRITTEN_OUT, LONGEST_SUMMED, MOST_ELIMINATED = 4, 6, 32


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def solve_definite(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    if on_gpu() and len(vector) <= MOST_ELIMINATED:
        return eliminate(matrix, vector)
    return cho_solve(cho_factor(matrix), vector)


@jax.jit
def eliminate(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Gauss-Jordan elimination. A positive definite matrix needs no pivoting."""
    rows = jnp.column_stack([matrix, vector])
    for k, is_pivot in enumerate(np.eye(len(vector), dtype=bool)):
        pivot = rows[k, 1:] / rows[k, 0]
        rows = jnp.where(is_pivot[:, None], pivot, rows[:, 1:] - rows[:, :1] * pivot)
    return rows[:, 0]


@jax.jit
def cross(a: jax.Array, b: jax.Array) -> jax.Array:
    """`jnp.cross`, with no stacking of its three results."""

    def turned(x: jax.Array, places: int) -> jax.Array:
        return x.at[..., (np.arange(3) + places) % 3].get(mode="promise_in_bounds")

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


def short_product(otherwise: Callable[..., Any], a: jax.Array, b: jax.Array, **how: Any) -> Any:
    """`dot_general` as multiplications and sums, if it runs over one short axis."""
    summed, paired = how["dimension_numbers"]
    if len(summed[0]) != 1 or not 0 < (length := a.shape[summed[0][0]]) <= LONGEST_SUMMED:
        return otherwise(a, b, **how)
    # To [paired, a's own, b's own, summed].
    shared = len(paired[0])
    a, b = (
        jnp.moveaxis(x, (*pairs, *sums), (*range(shared), -1))
        for x, pairs, sums in zip((a, b), paired, summed, strict=True)
    )
    own_a, own_b = a.ndim - shared - 1, b.ndim - shared - 1
    a = jnp.expand_dims(a, range(shared + own_a, shared + own_a + own_b))
    b = jnp.expand_dims(b, range(shared, shared + own_a))
    if length > LONGEST_WRITTEN_OUT:
        return (a * b).sum(axis=-1, dtype=jnp.result_type(a, b))
    return functools.reduce(jnp.add, (a[..., i] * b[..., i] for i in range(length)))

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


def solve_definite(matrix: jax.Array, vector: jax.Array, platform: str) -> jax.Array:
    if platform == "gpu" and len(vector) <= MOST_ELIMINATED:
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


def unstacked_cross(cross: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
    """`cross(a, b)` without stacking three results: each is the first, of rolled vectors."""

    def rolls(x: jax.Array) -> jax.Array:
        orders = ((np.arange(3) + places) % 3 for places in range(3))
        return jnp.stack([x.at[..., order].get(mode="promise_in_bounds") for order in orders], -1)

    first = jax.vmap(lambda a, b: cross(a, b)[..., 0], in_axes=-2, out_axes=-1)
    return first(rolls(a), rolls(b))


def is_short(left_shape: tuple[int, ...], dimension_numbers: Any) -> bool:
    """Whether a `dot_general` sums over one short axis."""
    (summed, _), _ = dimension_numbers
    return len(summed) == 1 and 0 < left_shape[summed[0]] <= LONGEST_SUMMED


def short_product(dimension_numbers: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    """Such a `dot_general`, as multiplications and sums."""
    summed, paired = dimension_numbers
    # To [paired, a's own, b's own, summed].
    shared = len(paired[0])
    a, b = (
        jnp.moveaxis(x, (*pairs, *sums), (*range(shared), -1))
        for x, pairs, sums in zip((a, b), paired, summed, strict=True)
    )
    own_a, own_b, length = a.ndim - shared - 1, b.ndim - shared - 1, a.shape[-1]
    a = jnp.expand_dims(a, range(shared + own_a, shared + own_a + own_b))
    b = jnp.expand_dims(b, range(shared, shared + own_a))
    if length > LONGEST_WRITTEN_OUT:
        return (a * b).sum(axis=-1, dtype=jnp.result_type(a, b))
    return functools.reduce(jnp.add, (a[..., i] * b[..., i] for i in range(length)))

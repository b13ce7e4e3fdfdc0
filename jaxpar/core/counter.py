"""A count of any size, as its high and low 32 bits. A float would stop counting."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def zero() -> jax.Array:
    return jnp.zeros(2, jnp.uint32)


def add(count: jax.Array, more: ArrayLike) -> jax.Array:
    low = count[1] + jnp.uint32(more)
    return jnp.stack([count[0] + (low < count[1]), low])


def value(count: jax.Array) -> jax.Array:
    return 2.0**32 * count[0] + count[1]

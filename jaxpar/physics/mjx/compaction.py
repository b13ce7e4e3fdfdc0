"""A loop that worlds leave at different times.

Under `vmap`, a `while_loop` keeps every world going until the last is done. Here the unfinished
worlds queue, and each round serves only some of them.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxpar.core.types import PyTree, select

Advance: TypeAlias = Callable[[PyTree, PyTree], tuple[PyTree, jax.Array]]

# Worlds in a round. An accelerator takes about as long for thousands as for one.
CPU_WIDTH, ACCELERATOR_WIDTH, MOST_SHARES = 8, 4096, 8


def compacted_while_loop(
    advance: Advance, given: PyTree, state: PyTree, limit: int, platform: str
) -> PyTree:
    """`state, again = advance(given, state)` for as long as `again`, and at most `limit` times."""

    @custom_vmap
    def for_worlds(given: PyTree, states: PyTree) -> PyTree:
        return _serve(advance, given, states, limit, platform)

    @for_worlds.def_vmap
    def in_one_queue(size: int, batched: list[PyTree], *args: PyTree) -> tuple[PyTree, PyTree]:
        def joined(is_batched: bool, x: jax.Array) -> jax.Array:
            return jax.lax.collapse(x if is_batched else jax.lax.broadcast(x, (size,)), 0, 2)

        states = for_worlds(*jax.tree.map(joined, tuple(batched), args))
        states = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), states)
        return states, jax.tree.map(lambda _: True, states)

    return jax.tree.map(
        lambda x: x[0], for_worlds(*jax.tree.map(lambda x: x[None], (given, state)))
    )


def _serve(advance: Advance, given: PyTree, states: PyTree, limit: int, platform: str) -> PyTree:
    worlds = len(jax.tree.leaves(states)[0])
    width = max(CPU_WIDTH if platform == "cpu" else ACCELERATOR_WIDTH, worlds // MOST_SHARES)

    def one_round(carry: tuple[PyTree, jax.Array]) -> tuple[PyTree, jax.Array]:
        if width >= worlds:
            return select(carry[1] > 0, turn(given, *carry), carry)
        # Places that nobody takes point past the end, and what they compute is dropped.
        (next_up,) = jnp.nonzero(carry[1], size=width, fill_value=worlds)
        served = turn(*jax.tree.map(lambda x: x.at[next_up].get(mode="clip"), (given, *carry)))
        return jax.tree.map(lambda old, new: old.at[next_up].set(new, mode="drop"), carry, served)

    @jax.vmap
    def turn(given: PyTree, state: PyTree, turns_left: jax.Array) -> tuple[PyTree, jax.Array]:
        state, again = advance(given, state)
        return state, jnp.where(again, turns_left - 1, 0)

    start = states, jnp.full(worlds, limit)
    return jax.lax.while_loop(lambda carry: carry[1].any(), one_round, start)[0]

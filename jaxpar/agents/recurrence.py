"""A GRU whose memory a network sees beside its inputs."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxpar.core.types import PyTree


def init_gru(key: jax.Array, inputs: int, size: int) -> PyTree:
    return nn.GRUCell(size).init(key, jnp.zeros(size), jnp.zeros(inputs))["params"]


def remember(params: PyTree, memory: jax.Array, inputs: jax.Array) -> jax.Array:
    """The memory after one more step, for any leading axes."""
    return jnp.asarray(nn.GRUCell(memory.shape[-1]).apply({"params": params}, memory, inputs)[0])


def unroll(params: PyTree, memory: jax.Array, inputs: jax.Array, first: jax.Array) -> jax.Array:
    """The memory after each of some `[sequence, time]` steps. A `first` step starts from 0."""

    def step(memory: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        memory = remember(params, jnp.where(now[1][:, None], 0.0, memory), now[0])
        return memory, memory

    return jax.lax.scan(step, memory, (inputs.swapaxes(0, 1), first.T))[1].swapaxes(0, 1)


def with_memory(inputs: jax.Array, memory: jax.Array | None) -> jax.Array:
    return inputs if memory is None else jnp.concatenate([inputs, memory], axis=-1)

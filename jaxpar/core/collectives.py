"""All that agents know of devices and seeds."""

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxpar.core.types import PyTree

DEVICE_AXIS = "devices"


def device_count() -> int:
    """1 outside `pmap`, so that the same code runs under a user's own `jit` and `vmap`."""
    try:
        return jax.lax.axis_size(DEVICE_AXIS)
    except NameError:
        return 1


def device_index() -> ArrayLike:
    return jax.lax.axis_index(DEVICE_AXIS) if device_count() > 1 else 0


def sum_over_devices(tree: PyTree) -> PyTree:
    return jax.lax.psum(tree, DEVICE_AXIS) if device_count() > 1 else tree


def max_over_devices(tree: PyTree) -> PyTree:
    return jax.lax.pmax(tree, DEVICE_AXIS) if device_count() > 1 else tree


def gather_from_devices(tree: PyTree) -> PyTree:
    """Every device's rows, joined."""
    return jax.lax.all_gather(tree, DEVICE_AXIS, tiled=True) if device_count() > 1 else tree


def own_env_ids(count: int) -> jax.Array:
    """The places of this device's `count` envs among all envs."""
    return jnp.arange(count) + device_index() * count


def average_gradients(gradients: PyTree) -> PyTree:
    """The mean over devices, in one collective however many arrays there are."""
    if device_count() == 1:
        return gradients
    flat, unravel = ravel_pytree(gradients)
    return unravel(jax.lax.pmean(flat, DEVICE_AXIS))


@custom_vmap
def in_any_seed(flag: jax.Array) -> jax.Array:
    """`flag`, as one value for all seeds. On a vmapped flag, `cond` would run both branches."""
    return flag


@in_any_seed.def_vmap
def _over_seeds(_size: int, _batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_seed(flags.any(axis=0)), False

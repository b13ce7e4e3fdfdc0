"""All that agents know of devices: sums across them, and the averaged gradient step."""

from collections.abc import Callable

import jax
import optax
from jax.flatten_util import ravel_pytree

from jaxpar.core.types import PyTree

DEVICE_AXIS = "devices"


def sum_over_devices(tree: PyTree) -> PyTree:
    return jax.lax.psum(tree, DEVICE_AXIS)


def gradient_step(
    loss: Callable[[PyTree], tuple[jax.Array, PyTree]],
    params: PyTree,
    optimizer: optax.GradientTransformation,
    optimizer_state: optax.OptState,
) -> tuple[PyTree, optax.OptState, PyTree]:
    """Step on the gradient averaged over devices. `loss` returns its value and a report."""
    gradients, report = jax.grad(loss, has_aux=True)(params)
    if jax.lax.axis_size(DEVICE_AXIS) > 1:
        flat, unravel = ravel_pytree(gradients)  # One collective, however many arrays.
        gradients = unravel(jax.lax.pmean(flat, DEVICE_AXIS))
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state, report

"""Calling NumPy code from inside a compiled program."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from jaxpar.core.types import PyTree


def host_call(
    function: Callable[[PyTree], PyTree], like: PyTree, argument: PyTree, pure: bool = True
) -> PyTree:
    """`function(argument)`, shaped as `like`. Under `vmap` a pure one gets the whole batch."""

    def on_arrays(argument: PyTree) -> PyTree:
        return function(jax.tree.map(np.asarray, argument))

    def write_in_place(_context: Any, buffers: PyTree, argument: PyTree) -> None:
        results = on_arrays(argument)
        jax.tree.map(lambda buffer, result: np.copyto(np.asarray(buffer), result), buffers, results)

    # JAX's usual callbacks cost more, and can deadlock with several CPU devices, but they alone
    # bring an accelerator's arrays to the host.
    usual = functools.partial(jax.pure_callback, vmap_method="broadcast_all")
    return jax.lax.platform_dependent(
        argument,
        cpu=buffer_callback(
            write_in_place, like, has_side_effect=not pure, vmap_method="broadcast_all"
        ),
        default=functools.partial(usual if pure else io_callback, on_arrays, like),
    )

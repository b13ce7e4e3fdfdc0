"""Floating point that does not depend on the user's JAX settings, or on the accelerator.

Both are decorators, and hold only in the thread that calls them.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_float32(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Also under `JAX_ENABLE_X64`."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(False):
            return function(*args, **kwargs)

    return wrapped


def with_exact_products(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """By default a GPU multiplies matrices in TF32, and a TPU in bfloat16."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped

"""What jaxpar changes in MJX while it traces a step, for want of settings."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco
from jax.extend.core.primitives import dot_general_p

from jaxpar.physics import linear, mjx_solver, mjx_welds
from jaxpar.physics.mjx_import import forward, math, mjx, smooth, solver


@contextlib.contextmanager
def mended(model: mujoco.MjModel) -> Iterator[None]:
    dot, velocity_stage, quat_mul = jnp.dot, forward.fwd_velocity, math.quat_mul
    solve = mjx_solver.solve if mjx_solver.suits(model) else solver.solve

    def exact_dot(a: jax.Array, b: jax.Array, **options: Any) -> jax.Array:
        options["precision"] = "highest"
        return dot(a, b, **options)

    def with_weld_term(placed: mjx.Model, data: mjx.Data) -> mjx.Data:
        return mjx_welds.add_velocity_term(model, velocity_stage(placed, data))

    def unfused_quat_mul(u: jax.Array, v: jax.Array) -> jax.Array:
        # Fused along an arm, these take time exponential in its length on JAX 0.10's CPU.
        return jax.lax.platform_dependent(
            quat_mul(u, v), cpu=jax.lax.optimization_barrier, default=lambda quat: quat
        )

    with (
        # A GPU's default, TF32, is too coarse for contacts. Box collisions ask for it by name.
        jax.default_matmul_precision("highest"),
        mock.patch.object(jnp, "dot", exact_dot),
        mock.patch.object(forward, "fwd_velocity", with_weld_term),
        mock.patch.object(math, "quat_mul", unfused_quat_mul),
        mock.patch.object(solver, "solve", solve),
        _fusable(model.nv) if linear.on_gpu() else contextlib.nullcontext(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", category=FutureWarning, module="mujoco.mjx")
        yield


@contextlib.contextmanager
def _fusable(dofs: int) -> Iterator[None]:
    def solve_m(model: mjx.Model, data: mjx.Data, force: jax.Array) -> jax.Array:
        return linear.solve_definite(mjx.full_m(model, data), force)

    eliminates = dofs <= linear.MOST_ELIMINATED
    product = functools.partial(linear.short_product, dot_general_p.bind)
    with (
        mock.patch.object(dot_general_p, "bind", product),
        mock.patch.object(jnp, "cross", linear.cross),
        mock.patch.object(smooth, "solve_m", solve_m if eliminates else smooth.solve_m),
    ):
        yield

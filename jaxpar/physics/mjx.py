"""MuJoCo in JAX: the physics compiles into the training program, with no host callback."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from jaxpar.physics import mjx_limits, mjx_welds
from jaxpar.physics.base import INTEGRATED, Fields, Physics, PhysicsState
from jaxpar.physics.mjx_data import check_fields, read_fields, variant_of, with_state
from jaxpar.physics.mjx_import import forward, math, mjx

# Float32 seldom meets a finer one, and under vmap all worlds iterate until the last has.
FINEST_TOLERANCE = 1e-5


class MjxPhysics(Physics):
    name = "mjx"

    def _prepare(self) -> None:
        model = self.model
        device = jax.local_devices()[0]  # MJX's default may belong to another process.
        self._model = mjx_limits.put_model(model, device)
        tolerance = jnp.maximum(self._model.opt.tolerance, FINEST_TOLERANCE)
        self._model = self._model.tree_replace({"opt.tolerance": tolerance})
        self._blank_data = mjx.make_data(model, device, impl="jax")
        check_fields(self, self._blank_data)
        # XLA's scratch space for a Fetch step is about 1.4 times its Data.
        self.working_bytes = 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(self._blank_data))
        # Tracing a step takes seconds; jit lets training and evaluation share one trace.
        self._substep, self._forward = jax.jit(self._trace_substep), jax.jit(self._trace_forward)

    def forward(self, state: PhysicsState) -> Fields:
        return self._forward(state)

    def _trace_forward(self, state: PhysicsState) -> Fields:
        with self._mended():
            return read_fields(self, mjx.forward(*self._world(state)))

    def _advance(self, state: PhysicsState) -> tuple[PhysicsState, Fields, jax.Array]:
        state, fields = jax.lax.fori_loop(
            0,
            self.substeps,
            lambda _, carry: self._substep(carry[0]),
            (state, self.blank(self.fields)),
        )
        return state, fields, jnp.array(False)

    def _trace_substep(self, state: PhysicsState) -> tuple[PhysicsState, Fields]:
        # The full Data lives for one substep only, so XLA drops whatever nobody reads.
        with self._mended():
            data = mjx.step(*self._world(state))
        state = state._replace(**{name: getattr(data, name) for name in INTEGRATED})
        return state, read_fields(self, data)

    def _world(self, state: PhysicsState) -> tuple[mjx.Model, mjx.Data]:
        return variant_of(self, self._model, state), with_state(self._blank_data, state)

    @contextlib.contextmanager
    def _mended(self) -> Iterator[None]:
        """While tracing, change three things in MJX for which it has no setting."""
        dot, velocity_stage, quat_mul = jnp.dot, forward.fwd_velocity, math.quat_mul

        def exact_dot(a: jax.Array, b: jax.Array, **options: Any) -> jax.Array:
            options["precision"] = "highest"
            return dot(a, b, **options)

        def with_weld_term(model: mjx.Model, data: mjx.Data) -> mjx.Data:
            return mjx_welds.add_velocity_term(self.model, velocity_stage(model, data))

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
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", category=FutureWarning, module="mujoco.mjx")
            yield

"""MuJoCo in JAX: the physics compiles into the training program, with no host callback."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from jaxpar.core.errors import JaxparError
from jaxpar.physics import mjx_limits, mjx_welds
from jaxpar.physics.base import DATA, INTEGRATED, Fields, Physics, PhysicsState
from jaxpar.physics.mjx_import import forward, math, mjx


class MjxPhysics(Physics):
    name = "mjx"

    def _prepare(self) -> None:
        model, device = (
            self.model,
            jax.local_devices()[0],
        )  # MJX's default may be another process's.
        self._model = mjx_limits.put_model(model, device)
        self._blank_data = mjx.make_data(model, device, impl="jax")
        for name in set(self.fields) - {*vars(self._blank_data), *vars(self._blank_data._impl)}:
            raise JaxparError(f"MJX does not compute {name}. Use --physics native.")
        # XLA's scratch space for a Fetch step is about 1.4 times its Data.
        self.working_bytes = 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(self._blank_data))
        # Tracing a step takes seconds; jit lets training and evaluation share one trace.
        self._substep, self._forward = jax.jit(self._trace_substep), jax.jit(self._trace_forward)

    def forward(self, state: PhysicsState) -> Fields:
        return self._forward(state)

    def _trace_forward(self, state: PhysicsState) -> Fields:
        with self._mended():
            return self._read(mjx.forward(self._model_of(state), self._data(state)))

    def _advance(self, state: PhysicsState) -> tuple[PhysicsState, Fields, jax.Array]:
        state, fields = jax.lax.fori_loop(
            0,
            self.substeps,
            lambda _, carry: self._substep(carry[0]),
            (state, self._blank(self.fields)),
        )
        return state, fields, jnp.array(False)

    def _trace_substep(self, state: PhysicsState) -> tuple[PhysicsState, Fields]:
        # The full Data lives for one substep only, so XLA drops whatever nobody reads.
        with self._mended():
            data = mjx.step(self._model_of(state), self._data(state))
        state = state._replace(**{name: getattr(data, name) for name in INTEGRATED})
        return state, self._read(data)

    def _model_of(self, state: PhysicsState) -> mjx.Model:
        own = {
            name: jnp.float32(values)[state.variant].reshape(getattr(self._model, name).shape)
            for name, values in self.variants.items()
            if name in vars(self._model)
        }
        return self._model.replace(**own)

    def _data(self, state: PhysicsState) -> mjx.Data:
        return self._blank_data.replace(**{name: getattr(state, name) for name in DATA})

    def _read(self, data: mjx.Data) -> Fields:
        """The declared fields, in C MuJoCo's shapes: MJX keeps rotation matrices square."""
        blanks = self._blank(self.fields)
        arrays = vars(data._impl) | vars(data)
        return {name: arrays[name].reshape(blank.shape) for name, blank in blanks.items()}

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

"""MuJoCo in JAX: the physics compiles into the training program, with no host callback."""

import jax
import jax.numpy as jnp

from jaxpar.physics import mjx_limits
from jaxpar.physics.base import INTEGRATED, Fields, Physics, PhysicsState
from jaxpar.physics.mjx_data import check_fields, read_fields, variant_of, with_state
from jaxpar.physics.mjx_import import mjx
from jaxpar.physics.mjx_mends import mended

# Float32 seldom meets a finer one, and a world that does not keeps on iterating.
FINEST_TOLERANCE = 1e-5


class MjxPhysics(Physics):
    name = "mjx"

    def _prepare(self) -> None:
        device = jax.local_devices()[0]  # MJX's default may belong to another process.
        self._model, self._blank_data = mjx_limits.place(self.model, device)
        tolerance = jnp.maximum(self._model.opt.tolerance, FINEST_TOLERANCE)
        self._model = self._model.tree_replace({"opt.tolerance": tolerance})
        check_fields(self, self._blank_data)
        # XLA's scratch space for a Fetch step is about 1.4 times its Data.
        self.working_bytes = 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(self._blank_data))
        # Tracing a step takes seconds; jit lets training and evaluation share one trace.
        self._substep, self._forward = jax.jit(self._trace_substep), jax.jit(self._trace_forward)

    def forward(self, state: PhysicsState) -> Fields:
        return self._forward(state)

    def _trace_forward(self, state: PhysicsState) -> Fields:
        with mended(self.model):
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
        with mended(self.model):
            data = mjx.step(*self._world(state))
        state = state._replace(**{name: getattr(data, name) for name in INTEGRATED})
        return state, read_fields(self, data)

    def _world(self, state: PhysicsState) -> tuple[mjx.Model, mjx.Data]:
        return variant_of(self, self._model, state), with_state(self._blank_data, state)

"""The MJX back ends, whose physics compiles into the training program with no host callback."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import mujoco

from jaxpar.core.precision import with_exact_products
from jaxpar.physics.base import Physics, UnsupportedModelError
from jaxpar.physics.fields import Fields
from jaxpar.physics.mjx import coverage, integrators
from jaxpar.physics.mjx.data import read_fields, read_state, skipped_fields, variant_of, with_state
from jaxpar.physics.mjx.dynamics import Dynamics
from jaxpar.physics.mjx.library import mjx
from jaxpar.physics.mjx.rewrite import for_platform
from jaxpar.physics.state import PhysicsState
from jaxpar.physics.variants import covering

Stage: TypeAlias = Callable[[mjx.Model, mjx.Data], mjx.Data]


class _InJax(Physics):
    @abstractmethod
    def _refusals(self) -> list[str]:
        """Why this model cannot run."""

    @abstractmethod
    def _stages(self) -> tuple[mujoco.MjModel, Stage, Stage]:
        """The model to give MJX, and what stands for `mj_forward` and `mj_step`."""

    def _prepare(self) -> None:
        if reasons := self._refusals():
            raise UnsupportedModelError("MJX", reasons)
        model, forward, step = self._stages()
        device = jax.local_devices()[0]  # MJX's default may belong to another process.
        try:
            self._model = mjx.put_model(model, device, "jax")
            self._blank_data = mjx.make_data(model, device, "jax")
        except NotImplementedError as error:
            reason = f"MJX says: {str(error).rstrip('.')}. Take that out of the model."
            raise UnsupportedModelError("MJX", [reason]) from error
        # XLA's scratch space for a Fetch step is about 1.4 times its Data.
        self.working_bytes = 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(self._blank_data))
        # Tracing a step takes seconds; jit lets training and evaluation share one trace.
        self._forward, self._substep = (
            jax.jit(functools.partial(self._apply, stage)) for stage in (forward, step)
        )

    def forward(self, state: PhysicsState) -> Fields:
        return self._forward(state)[1]

    def _advance(
        self, state: PhysicsState, substeps: int
    ) -> tuple[PhysicsState, Fields, jax.Array]:
        state, fields = jax.lax.fori_loop(
            0,
            substeps,
            lambda _, carry: self._substep(carry[0]),
            (state, self.blank(self.fields)),
        )
        return state, fields, jnp.array(False)

    @with_exact_products
    def _apply(self, stage: Stage, state: PhysicsState) -> tuple[PhysicsState, Fields]:
        # The full Data lives for one substep only, so XLA drops whatever nobody reads.
        world = variant_of(self, self._model, state), with_state(self._blank_data, state)
        try:
            data = stage(*world)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            reason = f"The fault is in MJX, and not in the task: {type(error).__name__}: {cause}"
            raise UnsupportedModelError("MJX", [reason]) from error
        return read_state(self, state, data), read_fields(self, data)


class MjxPhysics(_InJax):
    """It steps a model as C MuJoCo does, or refuses it."""

    name = "mjx"

    def _refusals(self) -> list[str]:
        return list(coverage.refusals(self.model, self.fields))

    def _stages(self) -> tuple[mujoco.MjModel, Stage, Stage]:
        dynamics = Dynamics(covering(self.model, self.variants), self.fields, self.platform)
        step = functools.partial(integrators.step, dynamics)
        forward = functools.partial(integrators.forward, dynamics)
        return (
            dynamics.model_for_mjx(),
            for_platform(forward, self.platform),
            for_platform(step, self.platform),
        )


class StockMjxPhysics(_InJax):
    """`mjx.step` as it comes, to compare with. It ignores some of a model's features."""

    name = "stock-mjx"

    def _refusals(self) -> list[str]:
        return [*coverage.missing_fields(self.fields), *skipped_fields(self)]

    def _stages(self) -> tuple[mujoco.MjModel, Stage, Stage]:
        return covering(self.model, self.variants), mjx.forward, mjx.step

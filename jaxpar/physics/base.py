"""The state that a simulation carries, and what every back end does with it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS

from jaxpar.core.errors import unknown
from jaxpar.physics.variants import Randomize, prepare_variants

Fields: TypeAlias = dict[str, jax.Array]

# The parts of the state that stepping changes. The rest are inputs.
INTEGRATED = ("qpos", "qvel", "act", "qacc_warmstart")


class PhysicsState(NamedTuple):
    """All that one step depends on, under `MjData`'s names. It is small, so resets are cheap."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    ctrl: jax.Array
    qfrc_applied: jax.Array
    xfrc_applied: jax.Array
    mocap_pos: jax.Array
    mocap_quat: jax.Array
    variant: jax.Array | None = None
    """Under domain randomisation, which of the prepared models this world has."""


DATA = PhysicsState._fields[:-1]
_VARIANT_STREAM = 2**31 - 1  # No split of a key has this many children.


class Physics(ABC):
    """A simulator of one unbatched world. `fields` names the `MjData` arrays the task reads."""

    name: ClassVar[str]
    working_bytes = 0
    """Memory that one world needs during a step, besides its state."""

    def __init__(
        self,
        model: mujoco.MjModel,
        substeps: int,
        fields: Sequence[str],
        threads: int,
        randomize: Randomize,
    ):
        self.model = model
        self.substeps = substeps
        self.fields = tuple(fields)
        self.threads = threads
        self.randomize, self.variants = randomize, prepare_variants(model, randomize)
        self._defaults = mujoco.MjData(model)
        for name in set(fields) - DATA_FIELDS:
            raise unknown("MjData field", name, DATA_FIELDS)
        self._prepare()

    @abstractmethod
    def _prepare(self) -> None:
        """The back end's own set-up."""

    def default_state(self, key: jax.Array) -> PhysicsState:
        """The model's reference pose, at rest, with no controls and a cold solver.

        `key` is the reset's, and may be used again. It draws the world's variant, if there are any.
        """
        state = PhysicsState(**jax.tree.map(jnp.array, self.blank(DATA)))
        if not self.variants:
            return state
        key = jax.random.fold_in(key, _VARIANT_STREAM)
        return state._replace(variant=jax.random.randint(key, (), 0, self.randomize.variants))

    @abstractmethod
    def forward(self, state: PhysicsState) -> Fields:
        """The declared fields at `state`, as `mj_forward` computes them."""

    def step(self, state: PhysicsState) -> tuple[PhysicsState, Fields, jax.Array]:
        """The state `substeps` later, the declared fields, and whether the simulation diverged.

        As after `mj_step`, the fields describe the state before the last substep.
        """
        state, fields, failed = self._advance(state)
        values = jnp.concatenate([getattr(state, name) for name in INTEGRATED])
        # C MuJoCo's own test, which NaN fails too.
        return state, fields, failed | ~(jnp.abs(values) < mujoco.mjMAXVAL).all()

    def raise_faults(self) -> None:  # noqa: B027
        """On the host, raise for what went wrong in compiled steps and is not just a divergence."""

    @abstractmethod
    def _advance(self, state: PhysicsState) -> tuple[PhysicsState, Fields, jax.Array]:
        """As `step`, flagging only the failures that leave no mark on the state."""

    def blank(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The named arrays of a new `MjData`, in single precision."""
        return {name: getattr(self._defaults, name).astype(np.float32) for name in names}

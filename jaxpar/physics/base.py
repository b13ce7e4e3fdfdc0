"""What every back end does with a simulation's state."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.core.errors import JaxparError
from jaxpar.physics.fields import Fields, check_computed
from jaxpar.physics.randomize import Randomize, Randomizer
from jaxpar.physics.state import INTEGRATED, PhysicsState, parts_of
from jaxpar.physics.variants import prepare_variants

_VARIANT_STREAM = 2**31 - 1  # No split of a key has this many children.
_SLEEP = int(mujoco.mjtEnableBit.mjENBL_SLEEP)


class UnsupportedModelError(JaxparError):
    """A back end would not step this model as C MuJoCo does."""

    def __init__(self, backend: str, reasons: Iterable[str]):
        self.reasons = tuple(reasons)
        heading = f"{backend} cannot run this model, though --physics native can."
        super().__init__("\n  ".join([heading, *self.reasons]))


class Physics(ABC):
    """A simulator of one unbatched world. `fields` names the `MjData` arrays the task reads."""

    name: ClassVar[str]
    working_bytes = 0
    """Memory that one world needs during a step, besides its state."""
    fallback_reasons: tuple[str, ...] = ()
    """Why `auto` could not use MJX."""

    def __init__(
        self,
        model: mujoco.MjModel,
        substeps: int,
        fields: Sequence[str],
        threads: int,
        platform: str,
        randomize: Randomize,
        randomizer: Randomizer | None,
    ):
        if not (isinstance(substeps, int | np.integer) and substeps >= 1):
            raise JaxparError(f"substeps must be a whole number, at least 1, not {substeps!r}")
        check_computed(fields)
        self.model = model = _stateless(model)
        self.substeps, self.fields = substeps, tuple(fields)
        self.threads, self.platform = threads, platform
        self.randomize, self.variants = randomize, prepare_variants(model, randomize, randomizer)
        self.parts = parts_of(model, fields)
        self.integrated = tuple(name for name in self.parts if name in INTEGRATED)
        self._defaults = mujoco.MjData(model)
        self._prepare()

    @abstractmethod
    def _prepare(self) -> None:
        """The back end's own set-up."""

    def default_state(self, key: jax.Array) -> PhysicsState:
        """The model's reference pose, at rest, with no controls and a cold solver.

        `key` is the reset's, and may be used again. It draws the world's variant, if there are any.
        """
        state = PhysicsState(**jax.tree.map(jnp.array, self.blank(self.parts)))
        if not self.variants:
            return state
        key = jax.random.fold_in(key, _VARIANT_STREAM)
        return state._replace(variant=jax.random.randint(key, (), 0, self.randomize.variants))

    def drawn(self, state: PhysicsState, name: str) -> jax.Array:
        """An array of this world's model, such as `body_mass`, whether or not it is randomised."""
        if name not in self.variants:
            return jnp.float32(getattr(self.model, name))
        return jnp.float32(self.variants[name])[state.variant]

    @abstractmethod
    def forward(self, state: PhysicsState) -> Fields:
        """The declared fields at `state`, as `mj_forward` computes them."""

    def step(
        self, state: PhysicsState, substeps: int | None = None
    ) -> tuple[PhysicsState, Fields, jax.Array]:
        """The state `substeps` later, the declared fields, and whether the simulation diverged.

        As after `mj_step`, the fields describe the state before the last substep.
        """
        state, fields, failed = self._advance(state, substeps or self.substeps)
        values = jnp.concatenate([state.qpos, state.qvel, state.act, state.qacc_warmstart])
        # C MuJoCo's own test, which NaN fails too.
        return state, fields, failed | ~(jnp.abs(values) < mujoco.mjMAXVAL).all()

    def close(self) -> None:  # noqa: B027
        """Let go of what is kept only to save time."""

    def raise_faults(self) -> None:  # noqa: B027
        """On the host, raise for what went wrong in compiled steps and is not just a divergence."""

    @abstractmethod
    def _advance(
        self, state: PhysicsState, substeps: int
    ) -> tuple[PhysicsState, Fields, jax.Array]:
        """As `step`, flagging only the failures that leave no mark on the state."""

    def blank(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The named arrays of a new `MjData`, in single precision."""
        return {
            name: np.array(getattr(self._defaults, name), bool if name == "eq_active" else "f4")
            for name in names
        }


def _stateless(model: mujoco.MjModel) -> mujoco.MjModel:
    """`model` without what MuJoCo remembers outside its state. Sleep only saves time."""
    if model.flex_ipc.any() or model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_IPC):
        raise JaxparError('IPC contacts cannot be reset or saved. Set ipc="false" on each flex.')
    if not model.opt.enableflags & _SLEEP:
        return model
    if int(mujoco.mjtSleepPolicy.mjSLEEP_INIT) in model.tree_sleep_policy:
        raise JaxparError('bodies never sleep here, so none can start asleep. Remove sleep="init".')
    model = copy.copy(model)
    model.opt.enableflags &= ~_SLEEP
    return model

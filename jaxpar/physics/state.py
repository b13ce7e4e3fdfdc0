"""What a simulation carries from one step to the next."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import mujoco


class PhysicsState(NamedTuple):
    """All that one step depends on, under `MjData`'s names. It is small, so resets are cheap.

    The parts that may be None are so in a model that has no use for them.
    """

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
    time: jax.Array | None = None
    """A whole number of timesteps, which keeps it from drifting in float32."""
    history: jax.Array | None = None
    eq_active: jax.Array | None = None
    userdata: jax.Array | None = None
    plugin_state: jax.Array | None = None
    plastic: jax.Array | None = None

    @property
    def arrays(self) -> dict[str, Any]:
        """The parts that are here, and that `MjData` has too."""
        parts = self._asdict().items()
        return {name: part for name, part in parts if part is not None and name != "variant"}


OPTIONAL = tuple(name for name in PhysicsState._field_defaults if name != "variant")
REQUIRED = tuple(name for name in PhysicsState._fields if name not in PhysicsState._field_defaults)
# The parts that stepping changes. The rest are inputs.
INTEGRATED = ("qpos", "qvel", "act", "qacc_warmstart", "time", "history", "plugin_state", "plastic")


def _is_world(part: Any) -> bool:
    """A `PhysicsState`, or another library's data with the same names."""
    return hasattr(part, "mocap_pos")


def worlds_in(state: Any) -> list[PhysicsState]:
    """The simulations within a task's state."""
    return [
        PhysicsState._make(getattr(part, name, None) for name in PhysicsState._fields)
        for part in jax.tree.leaves(state, is_leaf=_is_world)
        if _is_world(part)
    ]


def with_changed(state: Any, name: str, change: Callable[[Any], Any]) -> Any:
    """A task's state, with that part of each simulation in it changed."""
    key = (jax.tree_util.GetAttrKey(name),)
    return jax.tree.map_with_path(lambda path, x: change(x) if path[-1:] == key else x, state)


def parts_of(model: mujoco.MjModel, fields: Collection[str]) -> tuple[str, ...]:
    """The parts of the state that this model has, for a task that reads those `fields`."""
    has_clock = int(mujoco.mjtSensor.mjSENS_CLOCK) in model.sensor_type
    used = {
        "time": model.nhistory or model.nplugin or has_clock,
        "history": model.nhistory,
        "eq_active": model.neq,
        "userdata": model.nuserdata,
        "plugin_state": model.npluginstate,
        "plastic": model.nplastic,
    }
    return (*REQUIRED, *(name for name in OPTIONAL if used[name] or name in fields))

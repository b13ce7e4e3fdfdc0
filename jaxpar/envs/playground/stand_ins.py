"""What a Playground env gets in place of MJX's `Model`, `Data`, `forward` and `step`."""

import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.physics import Physics, PhysicsState
from jaxpar.physics.fields import EVERYWHERE


@jax.tree_util.register_pytree_with_keys_class
class Data:
    """Arrays under `MjData`'s names. `on_read` is told the name of each that an env reads."""

    def __init__(self, arrays: dict[str, Any], on_read: Callable[[str], None] | None = None):
        self.arrays, self.on_read = arrays, on_read

    def __getattr__(self, name: str) -> jax.Array:
        if name not in vars(self).get("arrays", ()):
            raise AttributeError(f"jaxpar's physics gives a Playground env no data.{name}")
        if self.on_read:
            self.on_read(name)
        array = self.arrays[name]
        return jnp.asarray(array) if isinstance(array, np.ndarray) else array

    def replace(self, **arrays: Any) -> "Data":
        """Those that are carried take the shapes that they have: MJX's rotations are square."""
        changes = {
            name: jnp.asarray(new, old.dtype).reshape(old.shape)
            for name, new in arrays.items()
            if new is not None and (old := self.arrays.get(name)) is not None
        }
        return Data(self.arrays | changes, self.on_read)

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        names = tuple(sorted(self.arrays))
        children = [(jax.tree_util.GetAttrKey(name), self.arrays[name]) for name in names]
        return children, (names, self.on_read)

    @classmethod
    def tree_unflatten(cls, static: Any, arrays: Iterable[Any]) -> "Data":
        return cls(dict(zip(static[0], arrays, strict=True)), static[1])


@dataclass(frozen=True, eq=False)
class Model:
    """One world. Until it has `physics`, its steps only lead `on_read` to what an env reads."""

    source: mujoco.MjModel
    physics: Physics | None = None
    variant: jax.Array | None = None
    on_read: Callable[[str], None] | None = None

    impl = types.SimpleNamespace(value="jax")

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("source"), name)

    def state_of(self, data: Data) -> PhysicsState:
        assert self.physics is not None
        parts = {name: jnp.asarray(data.arrays[name]) for name in self.physics.parts}
        return PhysicsState(**parts, variant=self.variant)


def put_model(model: mujoco.MjModel, **_for_mjx: Any) -> Model:
    return Model(model)


def make_data(model: mujoco.MjModel, **_for_mjx: Any) -> Data:
    """As in MJX, whatever is derived from the state is zero until the first `forward` or `step`."""
    blank, arrays = mujoco.MjData(model), {"diverged": np.array(False)}
    for name in EVERYWHERE:
        array = np.array(getattr(blank, name), bool if name == "eq_active" else np.float32)
        array = array if name in PhysicsState._fields else np.zeros_like(array)
        arrays[name] = array.reshape(-1, 3, 3) if name.endswith("mat") else array
    return Data(arrays)


def forward(model: Model, data: Data) -> Data:
    if model.physics is None:
        return Data(data.arrays, model.on_read)
    return data.replace(**model.physics.forward(model.state_of(data)))


def step(model: Model, data: Data, action: jax.Array, n_substeps: int = 1) -> Data:
    data = data.replace(ctrl=action)
    if model.physics is None:
        return Data(data.arrays, model.on_read)
    state, fields, diverged = model.physics.step(model.state_of(data), n_substeps)
    return data.replace(**fields | state.arrays, diverged=diverged | data.diverged)

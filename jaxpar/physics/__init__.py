"""One interface over MuJoCo's implementations, so that a task is written once."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import jax
import mujoco

from jaxpar.core.errors import unknown
from jaxpar.physics.base import Fields, Physics, PhysicsState
from jaxpar.physics.variants import Randomize

__all__ = ["Backend", "Fields", "Physics", "PhysicsState", "Randomize"]

_CLASSES = {
    "mjx": "jaxpar.physics.mjx:MjxPhysics",
    "native": "jaxpar.physics.native:NativePhysics",
    "warp": "jaxpar.physics.warp:WarpPhysics",
}


@dataclass(frozen=True)
class Backend:
    """A choice of physics, which a task turns into a simulator of its own model."""

    name: Literal["mjx", "native", "warp"]
    threads: int = 0
    """Threads for each call of `native`; 0 is one per core."""
    randomize: Randomize = field(default_factory=Randomize)

    @classmethod
    def choose(cls, name: str = "auto", platform: str | None = None, threads: int = 0) -> "Backend":
        """The back end called `name`; `auto` is `native` on a CPU and `mjx` elsewhere."""
        if name == "auto":
            name = "native" if (platform or jax.default_backend()) == "cpu" else "mjx"
        if name not in _CLASSES:
            raise unknown("physics", name, ["auto", *_CLASSES])
        return cls(cast(Any, name), threads)

    def load(self, model: mujoco.MjModel, substeps: int, fields: Sequence[str] = ()) -> Physics:
        """A simulator whose step is `substeps` of the model's, and gives those `MjData` fields."""
        kind = pkgutil.resolve_name(_CLASSES[self.name])
        return kind(model, substeps, fields, self.threads, self.randomize)

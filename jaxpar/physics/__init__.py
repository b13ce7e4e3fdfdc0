"""One interface over MuJoCo's implementations, so that a task is written once."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, cast

import jax
import mujoco

from jaxpar.core.errors import unknown
from jaxpar.physics.base import Physics, UnsupportedModelError
from jaxpar.physics.fields import Fields
from jaxpar.physics.state import PhysicsState
from jaxpar.physics.variants import Randomize

__all__ = ["Backend", "Fields", "Physics", "PhysicsName", "PhysicsState", "Randomize"]

PhysicsName: TypeAlias = Literal["auto", "mjx", "stock-mjx", "warp", "native"]

_CLASSES = {
    "mjx": "jaxpar.physics.mjx.backend:MjxPhysics",
    "stock-mjx": "jaxpar.physics.mjx.backend:StockMjxPhysics",
    "native": "jaxpar.physics.native:NativePhysics",
    "warp": "jaxpar.physics.warp:WarpPhysics",
}


@dataclass(frozen=True)
class Backend:
    """A choice of physics, which a task turns into a simulator of its own model."""

    name: PhysicsName
    threads: int = 0
    """Threads for each call of `native`; 0 is one per core."""
    randomize: Randomize = field(default_factory=Randomize)
    platform: str = field(default_factory=jax.default_backend)
    """What the step is tuned for: `cpu`, `gpu` or `tpu`. It runs on any of them."""
    falls_back: bool = False
    """A model that this back end cannot run gets `native`."""

    @classmethod
    def choose(cls, name: str = "auto", platform: str | None = None, threads: int = 0) -> "Backend":
        """The back end called `name`. `auto` is `mjx` on an accelerator, if that can be."""
        platform, automatic = platform or jax.default_backend(), name == "auto"
        if automatic:
            name = "native" if platform == "cpu" else "mjx"
        if name not in _CLASSES:
            raise unknown("physics", name, ["auto", *_CLASSES])
        return cls(cast(PhysicsName, name), threads, platform=platform, falls_back=automatic)

    def load(self, model: mujoco.MjModel, substeps: int, fields: Sequence[str] = ()) -> Physics:
        """A simulator whose step is `substeps` of the model's, and gives those `MjData` fields."""

        def build(name: str) -> Physics:
            kind = pkgutil.resolve_name(_CLASSES[name])
            return kind(model, substeps, fields, self.threads, self.randomize, self.platform)

        try:
            return build(self.name)
        except UnsupportedModelError as refusal:
            if not self.falls_back:
                raise
            physics = build("native")
            physics.fallback_reasons = refusal.reasons
            return physics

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
from jaxpar.physics.randomize import Randomize, Randomizer
from jaxpar.physics.state import PhysicsState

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
    fallback: PhysicsName | None = None
    """For a model that this back end cannot run."""

    @classmethod
    def choose(cls, name: str = "auto", platform: str | None = None, threads: int = 0) -> "Backend":
        """The back end called `name`. `auto` is `mjx` on an accelerator, if that can be."""
        platform, automatic = platform or jax.default_backend(), name == "auto"
        if automatic:
            name = "native" if platform == "cpu" else "mjx"
        if name not in _CLASSES:
            raise unknown("physics", name, ["auto", *_CLASSES])
        fallback: PhysicsName | None = "native" if automatic else None
        return cls(cast(PhysicsName, name), threads, platform=platform, fallback=fallback)

    def load(
        self,
        model: mujoco.MjModel,
        substeps: int,
        fields: Sequence[str] = (),
        randomizer: Randomizer | None = None,
    ) -> Physics:
        """A simulator whose step is `substeps` of the model's, and gives those `MjData` fields.

        `randomizer` makes each variant of the model, before the run's own `randomize` does.
        """

        def build(name: str) -> Physics:
            kind = pkgutil.resolve_name(_CLASSES[name])
            return kind(
                model, substeps, fields, self.threads, self.platform, self.randomize, randomizer
            )

        try:
            return build(self.name)
        except UnsupportedModelError as refusal:
            if not self.fallback:
                raise
            physics = build(self.fallback)
            physics.fallback_reasons = refusal.reasons
            return physics

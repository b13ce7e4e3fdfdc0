"""Small functions that most tasks for real robots need. Each is for one env."""

from collections.abc import Collection, Mapping

import jax
import jax.numpy as jnp
import mujoco
from jax.typing import ArrayLike

from jaxpar.core.errors import unknown
from jaxpar.envs.menagerie import menagerie_spec
from jaxpar.physics import PhysicsState

__all__ = [
    "collide_only",
    "gravity_direction",
    "in_body_frame",
    "menagerie_spec",
    "pushed",
    "shifted",
    "with_noise",
]


def collide_only(spec: mujoco.MjSpec, geoms: Collection[str], ground: str) -> None:
    """Keep only the contacts of `geoms` with `ground`. The others take most of a step's time."""
    names = {geom.name for geom in spec.geoms} - {""}
    for name in {*geoms, ground} - names:
        raise unknown("geom", name, names)
    for geom in spec.geoms:
        geom.contype, geom.conaffinity = geom.name in geoms, geom.name == ground


def in_body_frame(quaternion: jax.Array, vector: ArrayLike) -> jax.Array:
    """A vector of the world's frame, as a body with that orientation has it."""
    twice = 2 * jnp.cross(jnp.asarray(vector), quaternion[1:])
    return vector + quaternion[0] * twice + jnp.cross(twice, quaternion[1:])


def gravity_direction(quaternion: jax.Array) -> jax.Array:
    """The projected gravity that an IMU estimates: (0, 0, -1) when the body is level."""
    return in_body_frame(quaternion, jnp.array([0.0, 0.0, -1.0]))


def with_noise(
    key: jax.Array, terms: Mapping[str, jax.Array], noise: Mapping[str, float]
) -> jax.Array:
    """The terms as one vector, in their order. Each is off by up to its entry in `noise`."""
    for name in noise.keys() - terms.keys():
        raise unknown("noisy term", name, terms)
    limits = jnp.concatenate([jnp.full(x.size, noise.get(name, 0.0)) for name, x in terms.items()])
    errors = jax.random.uniform(key, limits.shape, minval=-limits, maxval=limits)
    return jnp.concatenate([x.ravel() for x in terms.values()]) + errors


def shifted(history: jax.Array, newest: jax.Array) -> jax.Array:
    """`history` one step on, so that its row k is from k steps ago. That is also a delay of k."""
    return jnp.concatenate([newest[None], history[:-1]])


def pushed(key: jax.Array, state: PhysicsState, chance: float, speed: ArrayLike) -> PhysicsState:
    """With that chance, add up to `speed` along x and y to the first joint, which must be free."""
    roll, x, y = jax.random.uniform(key, (3,))
    kick = (roll < chance) * speed * (2 * jnp.array([x, y]) - 1)
    return state._replace(qvel=state.qvel.at[:2].add(kick))

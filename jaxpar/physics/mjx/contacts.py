"""MJX's contacts, with C MuJoCo's directions of friction."""

import jax.numpy as jnp
import mujoco

from jaxpar.physics.mjx.library import collision_driver, mjx

_PLANE_AND_CAPSULE = [int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)]


def collide(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """On a plane, a capsule's friction follows its axis. In MJX it does not, if that is steep."""
    d, pairs = mjx.collision(m, d), collision_driver.geom_pairs(m)
    if not (d._impl.ncon and any([*m.geom_type[[*p[:2]]]] == _PLANE_AND_CAPSULE for p in pairs)):
        return d
    contacts = d._impl.contact
    normal, axis = contacts.frame[:, 0], d.geom_xmat[contacts.geom2, :, 2]
    along = axis - normal * jnp.vecdot(normal, axis)[:, None]
    squared = jnp.vecdot(along, along)
    shapes = jnp.asarray(m.geom_type)[contacts.geom]
    leans = (shapes == jnp.array(_PLANE_AND_CAPSULE)).all(axis=1) & (squared > 1e-8)
    tangent = along / jnp.sqrt(jnp.where(leans, squared, 1.0))[:, None]
    frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)], axis=1)
    frame = jnp.where(leans[:, None, None], frame, contacts.frame)
    return d.tree_replace({"_impl.contact": contacts.replace(frame=frame)})

"""Contact sensors. MJX's fill their slots with pairs of geoms that do not touch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.physics.mjx.library import mjx, support

_FIRST, _MIN_DIST, _MAX_FORCE, _NET_FORCE = range(4)


class Reading(NamedTuple):
    """What a sensor can report of each contact, in the order of `mjtConDataField`."""

    found: jax.Array
    force: jax.Array
    torque: jax.Array
    dist: jax.Array
    pos: jax.Array
    normal: jax.Array
    tangent: jax.Array
    linvel: jax.Array
    angvel: jax.Array


def all_contacts(m: mjx.Model, d: mjx.Data) -> Reading:
    contacts, wrench = d._impl.contact, jnp.zeros((d._impl.ncon, 6))
    for dim in set(contacts.dim):
        forces, rows = support.contact_force_dim(m, d, dim)
        wrench = wrench.at[rows].set(forces)
    bodies = jnp.asarray(m.geom_bodyid)[contacts.geom.T]
    spin, velocity = jnp.split(d.cvel[bodies], 2, axis=-1)
    velocity += jnp.cross(spin, contacts.pos - d.subtree_com[m.body_rootid][bodies])
    return Reading(
        (contacts.dist < contacts.includemargin)[:, None],
        wrench[:, :3],
        wrench[:, 3:],
        contacts.dist[:, None],
        contacts.pos,
        contacts.frame[:, 0],
        contacts.frame[:, 1],
        jnp.matvec(contacts.frame, velocity[1] - velocity[0]),
        jnp.matvec(contacts.frame, spin[1] - spin[0]),
    )


def read(model: mujoco.MjModel, sensor: int, d: mjx.Data, contacts: Reading) -> jax.Array:
    wanted, reduction, _ = model.sensor_intprm[sensor]
    first = _geoms_of(model, model.sensor_objtype[sensor], model.sensor_objid[sensor])
    second = _geoms_of(model, model.sensor_reftype[sensor], model.sensor_refid[sensor])
    one, two = d._impl.contact.geom.T
    in_order = first[one] & second[two]
    matched = contacts.found[:, 0] & (in_order | first[two] & second[one])
    contacts = _turned(contacts, in_order)
    fields = [name for bit, name in enumerate(Reading._fields) if wanted >> bit & 1]
    size = model.sensor_dim[sensor]
    slots = size // sum(getattr(contacts, name).shape[1] for name in fields)
    if reduction == _NET_FORCE:
        chosen = _net(contacts, matched)
    else:
        merit = {
            _FIRST: jnp.zeros(len(matched)),
            _MIN_DIST: -contacts.dist[:, 0],
            _MAX_FORCE: jnp.sum(contacts.force**2, axis=1),
        }[reduction]
        _, best = jax.lax.top_k(jnp.where(matched, merit, -jnp.inf), min(slots, len(matched)))
        chosen = jax.tree.map(lambda x: x[best], contacts)
    rows, count = len(chosen.found), matched.sum()
    chosen = chosen._replace(found=jnp.full((rows, 1), count))
    table = jnp.hstack([getattr(chosen, name) for name in fields])
    table = jnp.where(np.arange(rows)[:, None] < count, table, 0.0)
    return jnp.pad(table.ravel(), (0, size - table.size))


def _geoms_of(model: mujoco.MjModel, kind: int, target: int) -> jax.Array:
    """Which geoms are that geom, or belong to that body or subtree. With no kind, all."""
    in_subtree = np.arange(model.nbody) == target
    for body in range(1, model.nbody):
        in_subtree[body] |= in_subtree[model.body_parentid[body]]
    members = {
        mujoco.mjtObj.mjOBJ_UNKNOWN: np.ones(model.ngeom, bool),
        mujoco.mjtObj.mjOBJ_GEOM: np.arange(model.ngeom) == target,
        mujoco.mjtObj.mjOBJ_BODY: model.geom_bodyid == target,
        mujoco.mjtObj.mjOBJ_XBODY: in_subtree[model.geom_bodyid],
    }
    return jnp.asarray(members[mujoco.mjtObj(kind)])


def _turned(contacts: Reading, in_order: jax.Array) -> Reading:
    """With each normal pointing from the sensor's first object to its second."""
    sign = jnp.where(in_order, 1.0, -1.0)[:, None]
    of_axes = jnp.where(np.arange(3) == 2, sign, 1.0)
    in_frame = ("force", "torque", "linvel", "angvel")
    return contacts._replace(
        normal=sign * contacts.normal,
        tangent=sign * contacts.tangent,
        **{name: of_axes * getattr(contacts, name) for name in in_frame},
    )


def _net(contacts: Reading, matched: jax.Array) -> Reading:
    """One contact with the effect of all, at their centre of force and in the world's frame."""
    normal, tangent = contacts.normal, contacts.tangent
    frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)], axis=-1)
    force, torque, pos = (
        jnp.where(matched[:, None], x, 0.0)
        for x in (
            jnp.matvec(frame, contacts.force),
            jnp.matvec(frame, contacts.torque),
            contacts.pos,
        )
    )
    weight = jnp.linalg.norm(force, axis=1)
    centre = weight @ pos / jnp.maximum(weight.sum(), mujoco.mjMINVAL)
    torque += jnp.cross(pos - centre, force)
    x, y, _ = jnp.eye(3)[:, None]
    return jax.tree.map(lambda part: jnp.zeros_like(part[:1]), contacts)._replace(
        force=force.sum(axis=0)[None],
        torque=torque.sum(axis=0)[None],
        pos=centre[None],
        normal=x,
        tangent=y,
    )

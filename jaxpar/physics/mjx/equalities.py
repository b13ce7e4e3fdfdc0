"""A term of C MuJoCo's `connect` and `weld` constraints that MJX leaves out.

Such a constraint asks for an acceleration of its anchor, and part of that acceleration comes from
the velocities alone (J-dot v). Without the term, an arm that follows a mocap body drifts inwards:
Fetch's gripper by a centimetre in 30 steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.physics.mjx.library import math, mjx

_OFF = int(mujoco.mjtDisableBit.mjDSBL_EQUALITY) | int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
_CONNECT, _WELD = int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD)


class Anchor(NamedTuple):
    """One side of a constraint: a frame, within that of its body."""

    body: int
    pos: np.ndarray
    quat: np.ndarray


class Motion(NamedTuple):
    """Of an anchor, in the world's frame, when no joint accelerates."""

    quat: jax.Array
    spin: jax.Array
    angular_acceleration: jax.Array
    acceleration: jax.Array


def add_velocity_term(model: mujoco.MjModel, data: mjx.Data) -> mjx.Data:
    """Correct the rows' reference accelerations, in data whose velocity stage is done."""
    if model.opt.disableflags & _OFF:
        return data
    terms = []
    for kind in (_CONNECT, _WELD):  # MJX's rows start with these, in this order.
        for equality in np.flatnonzero(model.eq_type == kind).tolist():
            one, two = (_motion(model, data, anchor) for anchor in _anchors(model, equality))
            terms.append(data.eq_active[equality] * (one.acceleration - two.acceleration))
            if kind == _WELD:
                torque_scale = model.eq_data[equality, 10]
                terms.append(data.eq_active[equality] * torque_scale * _turning(one, two))
    if not terms:
        return data
    target = data._impl.efc_aref.at[: 3 * len(terms)].subtract(jnp.concatenate(terms))
    return data.tree_replace({"_impl.efc_aref": target})


def _anchors(model: mujoco.MjModel, equality: int) -> list[Anchor]:
    one, two = model.eq_obj1id[equality], model.eq_obj2id[equality]
    if model.eq_objtype[equality] == int(mujoco.mjtObj.mjOBJ_SITE):
        return [
            Anchor(model.site_bodyid[site], model.site_pos[site], model.site_quat[site])
            for site in (one, two)
        ]
    numbers, unturned = model.eq_data[equality], np.array([1.0, 0, 0, 0])
    if model.eq_type[equality] == _CONNECT:
        return [Anchor(one, numbers[:3], unturned), Anchor(two, numbers[3:6], unturned)]
    return [Anchor(one, numbers[3:6], numbers[6:10]), Anchor(two, numbers[:3], unturned)]


def _motion(model: mujoco.MjModel, data: mjx.Data, anchor: Anchor) -> Motion:
    moves_body, ancestor = np.zeros(model.nv), anchor.body
    while ancestor:
        moves_body[model.dof_bodyid == ancestor] = 1
        ancestor = model.body_parentid[ancestor]
    body, centre = anchor.body, data.subtree_com[model.body_rootid[anchor.body]]
    arm = data.xpos[body] + data.xmat[body] @ anchor.pos - centre
    spin, velocity = jnp.split(data.cvel[body], 2)
    angular, linear = jnp.split((data.qvel * moves_body) @ data.cdof_dot, 2)
    linear += jnp.cross(angular, arm) + jnp.cross(spin, velocity + jnp.cross(spin, arm))
    return Motion(math.quat_mul(data.xquat[body], anchor.quat), spin, angular, linear)


def _turning(one: Motion, two: Motion) -> jax.Array:
    """The second derivative of a weld's error, the vector part of `two.quat^-1 * one.quat`."""

    def pure(vector: jax.Array) -> jax.Array:
        return jnp.pad(vector, (1, 0))

    slip = pure(one.spin - two.spin)
    change = pure(one.angular_acceleration - two.angular_acceleration)
    change += (math.quat_mul(slip, pure(one.spin)) - math.quat_mul(pure(two.spin), slip)) / 2
    return math.quat_mul(math.quat_mul(math.quat_inv(two.quat), change), one.quat)[1:] / 2

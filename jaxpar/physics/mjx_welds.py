"""A term of C MuJoCo's weld constraints that MJX leaves out.

A weld asks for an acceleration of its anchor, and part of that acceleration comes from the
velocities alone (J-dot v). Without the term, an arm that follows a mocap body drifts inwards:
Fetch's gripper by a centimetre in 30 steps.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

_WELDS_OFF = int(mujoco.mjtDisableBit.mjDSBL_EQUALITY) | int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)


def add_velocity_term(model: mujoco.MjModel, data: Any) -> Any:
    """Correct the translation rows of each weld, in MJX data whose velocity stage is done."""
    if model.opt.disableflags & _WELDS_OFF:
        return data
    target = data._impl.efc_aref
    # MJX's rows are three for each connect, then six for each weld.
    first_row = 3 * _of_type(model, mujoco.mjtEq.mjEQ_CONNECT).size
    for index, weld in enumerate(_of_type(model, mujoco.mjtEq.mjEQ_WELD)):
        one, two = (_bias(model, data, *anchor) for anchor in _anchors(model, weld))
        row = first_row + 6 * index
        target = target.at[row : row + 3].add((two - one) * data.eq_active[weld])
    return data.tree_replace({"_impl.efc_aref": target})


def _of_type(model: mujoco.MjModel, kind: mujoco.mjtEq) -> np.ndarray:
    return np.flatnonzero(model.eq_type == int(kind))


def _anchors(model: mujoco.MjModel, weld: int) -> list[tuple[int, np.ndarray]]:
    """The weld's two bodies, each with the anchor in its own frame."""
    one, two = model.eq_obj1id[weld], model.eq_obj2id[weld]
    if model.eq_objtype[weld] == int(mujoco.mjtObj.mjOBJ_SITE):
        return [(model.site_bodyid[site], model.site_pos[site]) for site in (one, two)]
    return [(one, model.eq_data[weld, 3:6]), (two, model.eq_data[weld, :3])]


def _bias(model: mujoco.MjModel, data: Any, body: int, anchor: np.ndarray) -> jax.Array:
    """The acceleration of a point on `body` when no joint accelerates."""
    moves_body, ancestor = np.zeros(model.nv), body
    while ancestor:
        moves_body[model.dof_bodyid == ancestor] = 1
        ancestor = model.body_parentid[ancestor]
    arm = data.xpos[body] + data.xmat[body] @ anchor - data.subtree_com[model.body_rootid[body]]
    spin, velocity = jnp.split(data.cvel[body], 2)
    angular, linear = jnp.split((data.qvel * moves_body) @ data.cdof_dot, 2)
    return linear + jnp.cross(angular, arm) + jnp.cross(spin, velocity + jnp.cross(spin, arm))

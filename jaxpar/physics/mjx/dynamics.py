"""Forward dynamics: `mj_forward`'s stages in order, with jaxpar's in the place of some of MJX's."""

import copy
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.physics.fields import BODY_FORCES, SUBTREE_MOTION
from jaxpar.physics.mjx import contacts, equalities, linear, rewrite, sensors, solver
from jaxpar.physics.mjx.delays import Delays
from jaxpar.physics.mjx.library import collision_driver, mjx, support

_LEAST_FRICTION = mujoco.mjMINMU
_JOINT_DRIVES = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]


class Dynamics:
    """`model` is C MuJoCo's. As in MJX, `m` and `d` are one world's `mjx.Model` and `mjx.Data`."""

    def __init__(self, model: mujoco.MjModel, fields: Sequence[str], platform: str):
        self.model, self.fields, self.platform = model, fields, platform
        self.senses = "sensordata" in fields and not self.disabled("sensor")
        self.ctrl_delays = Delays.of_actuators(model)
        self.sensor_delays = Delays.of_sensors(model)
        self.coupled = np.zeros((model.nv, model.nv), bool)
        """The entries of the mass matrix that C MuJoCo stores."""
        self.coupled[np.repeat(np.arange(model.nv), model.M_rownnz), model.M_colind] = True
        self.coupled |= self.coupled.T

    def disabled(self, flag: str) -> bool:
        bit = getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")
        return bool(self.model.opt.disableflags & int(bit))

    def model_for_mjx(self) -> mujoco.MjModel:
        model = copy.copy(self.model)
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        model.opt.tolerance = max(model.opt.tolerance, solver.FINEST_TOLERANCE)
        model.opt.enableflags = 0  # Those that change the motion have been refused.
        model.numeric_data[...] = -1  # Two of them would make MJX drop contacts.
        if not collision_driver.make_condim(model).size:
            # With no contacts the two are the same, and MJX's elliptic solver fails.
            model.opt.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
        sensors.hide_from_mjx(model, all_of_them=not self.senses)
        return model

    def completed(self, m: mjx.Model, d: mjx.Data) -> mjx.Model:
        """`m`, with what C MuJoCo reads from other fields than MJX does."""
        model, changes = self.model, {}
        for name in ("damping", "armature"):
            on_dofs, on_tendons = _reflected(model, getattr(model, f"actuator_{name}"))
            changes[f"dof_{name}"] = getattr(m, f"dof_{name}") + on_dofs
            changes[f"tendon_{name}"] = getattr(m, f"tendon_{name}") + on_tendons
        for name in ("geom_friction", "pair_friction"):
            changes[name] = jnp.maximum(getattr(m, name), _LEAST_FRICTION)
        mocaps = model.body_mocapid >= 0
        if mocaps[model.body_parentid].any():  # MJX moves a mocap body after placing its children.
            unit = d.mocap_quat / jnp.linalg.norm(d.mocap_quat, axis=1, keepdims=True)
            changes["body_pos"] = m.body_pos.at[mocaps].set(d.mocap_pos)
            changes["body_quat"] = m.body_quat.at[mocaps].set(unit)
        return m.replace(**changes)

    def accelerate(self, m: mjx.Model, d: mjx.Data) -> mjx.Data:
        d = self._position(m, d)
        d = equalities.add_velocity_term(self.model, mjx.fwd_velocity(m, d))
        d = self.actuate(m, d)
        applied = d.qfrc_applied + support.xfrc_accumulate(m, d)
        smooth = d.qfrc_passive - d.qfrc_bias + d.qfrc_actuator + applied
        d = d.replace(qfrc_smooth=smooth, qacc_smooth=self.solve(d._impl.M, smooth))
        if not d._impl.efc_J.size:
            return d.replace(qacc=d.qacc_smooth)
        return solver.solve(self.model, m, d, self.platform)

    def actuate(self, m: mjx.Model, d: mjx.Data) -> mjx.Data:
        delayed = d.replace(ctrl=self.ctrl_delays.read(d.history, d.ctrl))
        return mjx.fwd_actuation(m, delayed).replace(ctrl=d.ctrl)

    def measure(self, m: mjx.Model, d: mjx.Data) -> tuple[mjx.Data, jax.Array]:
        """`d` with the declared fields, and its history as it will be after this substep."""
        if BODY_FORCES.gives(self.fields):
            d = mjx.rne_postconstraint(m, d)
        if SUBTREE_MOTION.gives(self.fields):
            d = mjx.subtree_vel(m, d)
        history = self.ctrl_delays.record(d.history, d.time, d.ctrl)
        if self.senses:
            d = sensors.sense(self.model, m, d)
            history = self.sensor_delays.record(history, d.time, d.sensordata)
            d = d.replace(sensordata=self.sensor_delays.read(d.history, d.sensordata))
        return d, history

    def solve(self, matrix: jax.Array, vector: jax.Array) -> jax.Array:
        return linear.solve_definite(matrix, vector, self.platform)

    def _position(self, m: mjx.Model, d: mjx.Data) -> mjx.Data:
        kinematics = mjx.kinematics
        if self.platform == "cpu":
            kinematics = rewrite.with_unfused_quaternions(kinematics)
        for stage in (kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb):
            d = stage(m, d)
        if m.ntendon:
            armature = (d._impl.ten_J.T * m.tendon_armature) @ d._impl.ten_J
            d = d.tree_replace({"_impl.M": d._impl.M + self.coupled * armature})
        for stage in (contacts.collide, mjx.make_constraint, mjx.transmission):
            d = stage(m, d)
        return d


def driven_by(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Which actuators are attached to each dof's joint, and to each tendon."""
    kind, target = model.actuator_trntype, model.actuator_trnid[:, 0]
    on_tendon = kind == int(mujoco.mjtTrn.mjTRN_TENDON)
    return (
        np.isin(kind, _JOINT_DRIVES) & (target == model.dof_jntid[:, None]),
        on_tendon & (target == np.arange(model.ntendon)[:, None]),
    )


def _reflected(model: mujoco.MjModel, values: np.ndarray) -> list[np.ndarray]:
    """The actuators' damping or armature, as the dofs and the tendons feel it."""
    return [drives @ (values * model.actuator_gear[:, 0] ** 2) for drives in driven_by(model)]

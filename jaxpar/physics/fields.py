"""The `MjData` arrays that a task may declare, by what computes them."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

import jax
import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS

from jaxpar.core.errors import JaxparError, unknown
from jaxpar.physics.state import OPTIONAL, REQUIRED

Fields: TypeAlias = dict[str, jax.Array]


class SensorStage(NamedTuple):
    """A stage that MuJoCo runs only for the sake of some sensors."""

    run: Callable[[mujoco.MjModel, mujoco.MjData], None]
    fields: tuple[str, ...]
    sensors: tuple[str, ...]

    def is_skipped(self, model: mujoco.MjModel, fields: Collection[str]) -> bool:
        """One of `fields` comes from this stage, and no sensor makes every step run it."""
        kinds = [int(getattr(mujoco.mjtSensor, f"mjSENS_{name.upper()}")) for name in self.sensors]
        asks = np.isin(model.sensor_type, kinds) & (model.sensor_historyadr < 0)
        sensing = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        return self.gives(fields) and not (sensing and asks.any())

    def gives(self, fields: Collection[str]) -> bool:
        return any(name in fields for name in self.fields)


BODY_FORCES = SensorStage(
    mujoco.mj_rnePostConstraint,
    ("cacc", "cfrc_int", "cfrc_ext"),
    ("accelerometer", "force", "torque", "framelinacc", "frameangacc"),
)
SUBTREE_MOTION = SensorStage(
    mujoco.mj_subtreeVel, ("subtree_linvel", "subtree_angmom"), ("subtreelinvel", "subtreeangmom")
)
SENSOR_STAGES = (BODY_FORCES, SUBTREE_MOTION)

EVERYWHERE = {
    *(*REQUIRED, *OPTIONAL, *BODY_FORCES.fields, *SUBTREE_MOTION.fields),
    *("xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "subtree_com"),
    *("geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cam_xpos", "cam_xmat"),
    *("cdof", "cdof_dot", "cinert", "crb", "cvel", "ten_length", "ten_velocity"),
    *("actuator_length", "actuator_velocity", "actuator_force", "act_dot", "sensordata"),
    *("qfrc_bias", "qfrc_gravcomp", "qfrc_passive", "qfrc_actuator", "qfrc_smooth"),
    *("qfrc_constraint", "qacc_smooth", "qacc"),
}
ONLY_NATIVE = {
    *("xiquat", "geom_xquat", "site_xquat", "light_xpos", "light_xdir", "energy"),
    *("ncon", "ne", "nf", "nl", "nefc", "M", "qLD", "qLDiagInv"),
    *("qfrc_spring", "qfrc_damper", "qfrc_fluid", "qfrc_adhesion"),
    *("ten_J", "ten_wrapadr", "ten_wrapnum", "wrap_obj", "wrap_xpos"),
    *("actuator_moment", "moment_rownnz", "moment_rowadr", "moment_colind"),
    *("flexvert_xpos", "flexedge_length", "flexedge_velocity"),
}


def check_computed(fields: Collection[str]) -> None:
    for name in set(fields) - EVERYWHERE - ONLY_NATIVE:
        if name not in DATA_FIELDS:
            raise unknown("MjData field", name, EVERYWHERE | ONLY_NATIVE)
        raise JaxparError(f"no back end computes {name} in every step. Take it out of `fields`.")

"""The lean Fetch model: the stock one, less what costs time and does not shape the task.

docs/tasks.md lists each difference with its measured effect.
"""

import itertools
from typing import NamedTuple

import mujoco
import numpy as np

from jaxpar.envs import assets
from jaxpar.envs.fetch import stock
from jaxpar.envs.fetch.stock import CUBE, GRIP_SITE, GRIPPER, Scene

FINGERS = ("robot0:r_gripper_finger_link", "robot0:l_gripper_finger_link")
_BASE = "robot0:base_link"
_STILL_JOINTS = (
    "slide0",
    "slide1",
    "slide2",
    "torso_lift_joint",
    "head_pan_joint",
    "head_tilt_joint",
)


class Stepping(NamedTuple):
    substeps: int
    iterations: int
    """Of the solver and of its line search."""
    weld_solref: tuple[float, float]


# With longer substeps the weld pulls harder, and a fast finger is deep in the cube before the
# contact is seen. These values, fitted with benchmarks/fidelity.py, give the stock behaviour back.
_GRASPING = Stepping(6, 6, (0.026, 0.895))
_USUAL = Stepping(8, 6, (0.0216, 0.975))  # With fewer substeps, MJX knocks a pushed cube too far.
_STRIKING = Stepping(10, 14, (0.0212, 0.98))  # With fewer iterations, a struck puck tumbles.
_PUSH_SOLREF, _PUSH_FIRST_IMPEDANCE = (0.018, 2.0), 0.5
_GRASP_SOLREF = (0.025, 1.0)

# A geom touches those whose bit it has among its affinities.
_CUBE_BIT, _FINGER_BIT, _FOOT_BIT = 1, 2, 4


class LeanFetch(NamedTuple):
    model: mujoco.MjModel
    substeps: int
    start: mujoco.MjData
    """Where each episode starts, before the cube is placed."""
    centre: np.ndarray
    """The point that starts and goals are drawn around."""


def build(scene: Scene) -> LeanFetch:
    spec = stock.load_spec(scene)
    stock_model = spec.compile()
    settled = stock.settle(stock_model, scene)
    centre = settled.site(GRIP_SITE).xpos.copy()
    if scene.has_cube:
        centre[2] = settled.site(CUBE).xpos[2]
    mujoco.mj_forward(stock_model, settled)

    _freeze_joints(spec, settled, scene)
    _simplify_contacts(spec, stock_model, scene)
    if scene.strikes:
        _replace_puck(spec, stock_model)
    _strip(spec)
    stepping = _STRIKING if scene.strikes else _GRASPING if scene.can_grasp else _USUAL
    spec.option.timestep = stock.TIMESTEP * stock.SUBSTEPS / stepping.substeps
    spec.option.iterations = spec.option.ls_iterations = stepping.iterations
    spec.equalities[0].solref = stepping.weld_solref
    # Two or three small trees gain less from islands than finding them costs.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    model = spec.compile()
    stock.pin_weld(model)
    # Constraint softness scales with these weights, which freezing joints has changed.
    for name in (GRIPPER, *FINGERS):
        model.body(name).invweight0 = stock_model.body(name).invweight0

    start = mujoco.MjData(model)
    for joint in spec.joints:
        start.joint(joint.name).qpos = settled.joint(joint.name).qpos
        start.joint(joint.name).qvel = scene.strikes * settled.joint(joint.name).qvel
    mujoco.mj_forward(model, start)
    return LeanFetch(model, stepping.substeps, start, centre)


def _freeze_joints(spec: mujoco.MjSpec, settled: mujoco.MjData, scene: Scene) -> None:
    """Remove the joints that the task never moves, leaving their bodies where they settled."""
    spec.body(_BASE).pos = settled.body(_BASE).xpos
    spec.body("robot0:torso_lift_link").pos[2] += settled.joint("robot0:torso_lift_joint").qpos[0]
    for name in _STILL_JOINTS:
        spec.delete(spec.joint(f"robot0:{name}"))
    if not scene.fingers_move:
        for name in FINGERS:
            spec.delete(spec.body(name).first_joint())


def _simplify_contacts(spec: mujoco.MjSpec, stock_model: mujoco.MjModel, scene: Scene) -> None:
    """Leave contacts among the fingers, the cube and the table; palm and floor meet the cube."""
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    spec.body("table0").first_geom().conaffinity = _CUBE_BIT | _FINGER_BIT

    fingers = [spec.geom(name) for name in FINGERS]
    if not scene.fingers_move:  # Two shut fingers are one box, with half the contacts.
        finger = fingers.pop()
        offset = spec.body(finger.name).pos[1]
        finger.size[1] += abs(offset + finger.pos[1])
        finger.pos[1] = -offset
        finger.solref, finger.solimp[0] = _PUSH_SOLREF, _PUSH_FIRST_IMPEDANCE
        fingers = [finger]
    for finger in fingers:
        finger.contype, finger.conaffinity = _FINGER_BIT, _CUBE_BIT
        if scene.can_grasp:
            finger.solref = _GRASP_SOLREF
    robot = fingers

    if scene.has_cube:
        spec.geom(CUBE).contype = spec.geom("floor0").conaffinity = _CUBE_BIT
        palm = spec.geom(GRIPPER)
        palm.pos, palm.size = _bounding_box(stock_model, GRIPPER)
        palm.type, palm.meshname, palm.conaffinity = mujoco.mjtGeom.mjGEOM_BOX, "", _CUBE_BIT
        robot = [*fingers, palm]
    for geom in robot:  # MJX's boxes ignore margins, so grow them by as much.
        geom.size, geom.margin = geom.size + geom.margin, 0


def _replace_puck(spec: mujoco.MjSpec, stock_model: mujoco.MjModel) -> None:
    """MJX has no cylinder-box contact. A capsule is the puck's rim, and it stands on balls."""
    body, rim, original = spec.body(CUBE), spec.geom(CUBE), stock_model.body(CUBE)
    body.mass, body.inertia, body.explicitinertial = original.mass[0], original.inertia, True
    body.ipos = original.ipos
    radius, half_height, _ = rim.size
    # MJX now and then drops a corner of a box that lies flat, so a box as the sole would rock.
    foot = half_height / 2
    for x, y in itertools.product((-radius, radius), repeat=2):
        body.add_geom(
            size=(foot, 0, 0),
            pos=(x, y, foot - half_height),
            friction=rim.friction,
            contype=_FOOT_BIT,
            conaffinity=0,
        )
    rim.type, rim.size[1] = mujoco.mjtGeom.mjGEOM_CAPSULE, half_height / 2
    spec.geom("table0").conaffinity = _FOOT_BIT | _FINGER_BIT
    spec.geom("floor0").conaffinity = _FOOT_BIT


def _bounding_box(model: mujoco.MjModel, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The centre and half sizes of a mesh geom, along its body's axes."""
    geom = model.geom(name)
    mesh = model.mesh(geom.dataid[0])
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, geom.quat)
    vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
    vertices = geom.pos + vertices @ rotation.reshape(3, 3).T
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    return (low + high) / 2, (high - low) / 2


def _strip(spec: mujoco.MjSpec) -> None:
    """Remove what only a camera needs, and every body that is then left with no purpose."""
    assets.strip_visuals(spec)
    for body in reversed(spec.bodies[1:]):
        if not (body.bodies or body.joints or body.geoms or body.mocap or body.name in FINGERS):
            spec.delete(body)

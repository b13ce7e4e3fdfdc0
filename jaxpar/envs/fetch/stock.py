"""Gymnasium-Robotics' own Fetch scenes, and the state that their episodes start from."""

from dataclasses import dataclass

import mujoco
import numpy as np

from jaxpar.envs import assets

GRIPPER, GRIP_SITE = "robot0:gripper_link", "robot0:grip"
CUBE, CUBE_JOINT = "object0", "object0:joint"
GRIPPER_DOWN = (1.0, 0.0, 1.0, 0.0)
TIMESTEP, SUBSTEPS = 0.002, 20


@dataclass(frozen=True)
class Scene:
    """What tells the `-v4` tasks apart."""

    file: str
    base_x: float
    gripper_height: float
    has_cube: bool
    can_grasp: bool
    cube_drop: tuple[float, float, float] = (1.25, 0.53, 0.4)
    """Where the cube, or the puck, lies while the arm settles."""
    cube_spread: float = 0.15
    goal_spread: float = 0.15
    goal_ahead: float = 0.0
    strikes: bool = False
    """One blow decides an episode, so the lean model stays closer to the stock one."""

    @property
    def fingers_move(self) -> bool:
        return self.can_grasp or self.strikes


SCENES = {
    "reach": Scene("reach.xml", 0.4049, 0.2, has_cube=False, can_grasp=False),
    "push": Scene("push.xml", 0.405, 0.0, has_cube=True, can_grasp=False),
    "pick-and-place": Scene("pick_and_place.xml", 0.405, 0.2, has_cube=True, can_grasp=True),
    "slide": Scene(
        "slide.xml",
        base_x=0.05,
        gripper_height=-0.02,
        has_cube=True,
        can_grasp=False,
        cube_drop=(1.7, 1.1, 0.41),
        cube_spread=0.1,
        goal_spread=0.3,
        goal_ahead=0.4,
        strikes=True,
    ),
}


def load_spec(scene: Scene) -> mujoco.MjSpec:
    return assets.load_spec("gymnasium_robotics", f"envs/assets/fetch/{scene.file}")


def pin_weld(model: mujoco.MjModel) -> None:
    """Make the weld pull the gripper onto the mocap body, not to its offset in the XML."""
    model.eq_data[0, :7] = (0, 0, 0, 0, 0, 0, 1)


def settle(model: mujoco.MjModel, scene: Scene) -> mujoco.MjData:
    """Drive the gripper to its place above the table, as the reference does when it is built."""
    pin_weld(model)
    data = mujoco.MjData(model)
    data.joint("robot0:slide0").qpos = scene.base_x
    data.joint("robot0:slide1").qpos = 0.48
    if scene.has_cube:
        data.joint(CUBE_JOINT).qpos = (*scene.cube_drop, 1, 0, 0, 0)
    mujoco.mj_forward(model, data)
    move = np.array([-0.498, 0.005, scene.gripper_height - 0.431])
    data.mocap_pos[0] = data.site(GRIP_SITE).xpos + move
    data.mocap_quat[0] = GRIPPER_DOWN
    mujoco.mj_step(model, data, nstep=10 * SUBSTEPS)
    return data

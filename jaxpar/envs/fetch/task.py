"""The Fetch tasks, with the conventions of Gymnasium-Robotics' `-v4` tasks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.spatial.transform import Rotation

from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Outcome, PyTree
from jaxpar.envs import assets
from jaxpar.envs.fetch import lean, stock
from jaxpar.envs.reaching import ReachingEnv
from jaxpar.physics import Backend, Fields, PhysicsState

CONTROL_PERIOD = stock.TIMESTEP * stock.SUBSTEPS
MAX_MOVE = 0.05
CLEARANCE = 0.1  # between the cube's start and the gripper's
MAX_GOAL_HEIGHT = 0.45

# The joints come in this order: the arm, the fingers if they move, the cube if there is one.
ARM, FINGERS, CUBE_QPOS, CUBE_QVEL = slice(7), slice(7, 9), slice(-7, None), slice(-6, None)
_FIELDS = ("xpos", "xquat", "site_xpos", "xanchor", "xaxis")


class Gripper(NamedTuple):
    pos: jax.Array
    quat: jax.Array
    grip_pos: jax.Array
    """Of the point between the fingers."""
    grip_vel: jax.Array


class FetchState(NamedTuple):
    physics: PhysicsState
    gripper: Gripper
    goal: jax.Array


class Fetch(ReachingEnv):
    tolerance = 0.05

    def __init__(self, backend: Backend, scene: str, dense: bool = False):
        self.scene = stock.SCENES[scene]
        super().__init__(observed=25 if self.scene.has_cube else 10, goal=3, actions=4, dense=dense)
        model, substeps, self._start, self._centre = lean.build(self.scene)
        self.physics = backend.load(model, substeps, _FIELDS)
        self._body, self._site = model.body(stock.GRIPPER).id, model.site(stock.GRIP_SITE).id
        # The reference refreshes positions after a step only where it holds the fingers shut.
        # Elsewhere it reports, and steers from, positions that are one of its substeps old.
        self._lag = stock.TIMESTEP if self.scene.can_grasp else 0.0

    def reset(self, key: jax.Array) -> tuple[FetchState, PyTree]:
        cube_key, goal_key = jax.random.split(key)
        qpos = jnp.array(self._start.qpos)
        if self.scene.has_cube:
            offset = _draw_cube_offset(cube_key, self.scene.cube_spread)
            qpos = qpos.at[-7:-5].set(self._centre[:2] + offset)
        physics = self.physics.default_state(key)._replace(
            qpos=qpos, qvel=jnp.array(self._start.qvel)
        )
        # The arm always starts alike, so a reset needs no call to the physics.
        fields = {name: jnp.array(getattr(self._start, name)) for name in _FIELDS}
        gripper = self._gripper(fields, physics.qvel, ahead=0.0)
        state = FetchState(physics, gripper, self._draw_goal(goal_key))
        return state, self._observe(state, lag=0.0)

    def step(self, state: FetchState, action: jax.Array) -> tuple[FetchState, Outcome]:
        action = jnp.clip(action, -1.0, 1.0)
        physics = state.physics._replace(
            mocap_pos=(state.gripper.pos + MAX_MOVE * action[:3])[None],
            mocap_quat=(state.gripper.quat + jnp.array(stock.GRIPPER_DOWN))[None],
        )
        if self.scene.can_grasp:  # The actuators come left finger first, the joints right.
            physics = physics._replace(ctrl=physics.qpos[FINGERS][::-1] + action[3])
        physics, fields, diverged = self.physics.step(physics)
        if self.scene.strikes:  # Its fingers give way during a step, and are shut again after it.
            physics = physics._replace(qpos=physics.qpos.at[FINGERS].set(0.0))
        gripper = self._gripper(fields, physics.qvel, self.physics.model.opt.timestep - self._lag)
        state = FetchState(physics, gripper, state.goal)
        return state, self.outcome(self._observe(state, self._lag), diverged=diverged)

    def scenery(self) -> mujoco.MjData:
        model = stock.load_spec(self.scene).compile()
        assets.aim_camera(
            model,
            self._centre + np.array([-0.05, 0, 0.15]),
            1.6 + 2 * self.scene.goal_ahead,
            150,
            -18,
        )
        return stock.settle(model, self.scene)

    def _draw_goal(self, key: jax.Array) -> jax.Array:
        x, y, z, coin = jax.random.uniform(key, (4,))
        offset = self.scene.goal_spread * (2 * jnp.stack([x, y, z]) - 1)
        if self.scene.has_cube:
            in_the_air = self.scene.can_grasp & (coin < 0.5)
            offset = offset.at[2].set(in_the_air * z * MAX_GOAL_HEIGHT)
        return self._centre + np.array([self.scene.goal_ahead, 0, 0]) + offset

    def _gripper(self, fields: Fields, qvel: jax.Array, ahead: float) -> Gripper:
        """The gripper `ahead` seconds after `fields`. This saves a pass of kinematics."""
        spins = fields["xaxis"][ARM] * qvel[ARM, None]

        def velocity(point: jax.Array) -> jax.Array:
            return jnp.cross(spins, point - fields["xanchor"][ARM]).sum(axis=0)

        pos, grip_pos = fields["xpos"][self._body], fields["site_xpos"][self._site]
        grip_vel = velocity(grip_pos)
        quat = fields["xquat"][self._body]
        return Gripper(pos + ahead * velocity(pos), quat, grip_pos + ahead * grip_vel, grip_vel)

    def _observe(self, state: FetchState, lag: float) -> PyTree:
        qpos, qvel = state.physics.qpos, state.physics.qvel
        grip_pos, grip_move = state.gripper.grip_pos, state.gripper.grip_vel * CONTROL_PERIOD
        fingers = finger_moves = jnp.zeros(2)
        if self.scene.fingers_move:
            fingers, finger_moves = qpos[FINGERS], qvel[FINGERS] * CONTROL_PERIOD
        if self.scene.has_cube:
            pos, quat = jnp.split(qpos[CUBE_QPOS], [3])
            vel, local_spin = jnp.split(qvel[CUBE_QVEL], [3])
            achieved = pos - lag * vel
            rotation = Rotation.from_quat(jnp.roll(quat, -1)).as_matrix()
            parts = [
                *(grip_pos, achieved, achieved - grip_pos, fingers, _euler_angles(rotation)),
                vel * CONTROL_PERIOD - grip_move,
                (rotation * local_spin).sum(axis=1) * CONTROL_PERIOD,
                *(grip_move, finger_moves),
            ]
        else:
            achieved, parts = grip_pos, [grip_pos, fingers, grip_move, finger_moves]
        return {OBSERVATION: jnp.concatenate(parts), ACHIEVED: achieved, DESIRED: state.goal}


def _draw_cube_offset(key: jax.Array, spread: float) -> jax.Array:
    """Uniform over the square, outside the circle around the gripper."""
    # A fixed number of tries batches well. These all fail once in 10^11 resets.
    count = round(-11 / math.log10(math.pi * CLEARANCE**2 / (2 * spread) ** 2))
    tries = jax.random.uniform(key, (count, 2), minval=-spread, maxval=spread)
    return tries[jnp.argmax(jnp.linalg.norm(tries, axis=1) >= CLEARANCE)]


def _euler_angles(rotation: jax.Array) -> jax.Array:
    """Intrinsic x-y-z angles. At gimbal lock the reference puts the whole turn into z."""
    cos_y = jnp.hypot(rotation[2, 2], rotation[1, 2])
    locked = cos_y < 1e-6
    x = jnp.where(locked, 0.0, -jnp.arctan2(rotation[1, 2], rotation[2, 2]))
    z = jnp.where(
        locked,
        jnp.arctan2(rotation[1, 0], rotation[1, 1]),
        -jnp.arctan2(rotation[0, 1], rotation[0, 0]),
    )
    return jnp.stack([x, jnp.arctan2(rotation[0, 2], cos_y), z])

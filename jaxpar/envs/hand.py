"""Gymnasium-Robotics' HandReach-v3: bring the thumb and one finger of a Shadow hand together."""

import contextlib
import io
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Outcome, PyTree
from jaxpar.envs import assets
from jaxpar.envs.reaching import ReachingEnv
from jaxpar.physics import Backend, PhysicsState

with contextlib.redirect_stderr(io.StringIO()):  # It prints a notice about other tasks.
    from gymnasium_robotics.envs.shadow_dexterous_hand import reach

CONTROL_PERIOD, SUBSTEPS, STOCK_TIMESTEP = 0.04, 4, 0.002
MEETING_POINT = (0.0, -0.09, 0.05)  # from the palm
MEETING_NOISE = GAP = 0.005
REST_SHARE = 0.1  # of goals that ask for the starting pose
THUMB = 4


def _stock_spec() -> mujoco.MjSpec:
    return assets.load_spec("gymnasium_robotics", "envs/assets/hand/reach.xml")


def lean_model() -> mujoco.MjModel:
    """The stock hand with longer substeps, less what can never act on it."""
    spec = _stock_spec()
    stock = spec.compile()
    for geom in spec.geoms:  # Fingers meet through listed pairs, and cannot reach the floor.
        geom.contype = geom.conaffinity = 0
    assets.strip_visuals(spec)
    # A tendon on one joint is slack throughout that joint's range, or nearly so.
    slack = [tendon for tendon in spec.tendons if not tendon.name.endswith("J1c")]
    for element in (*spec.sensors, *slack):
        spec.delete(element)
    spec.option.timestep = CONTROL_PERIOD / SUBSTEPS
    spec.option.iterations, spec.option.ls_iterations = 6, 6
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    model = spec.compile()
    assert np.allclose(model.body_mass, stock.body_mass)
    return model


class HandState(NamedTuple):
    physics: PhysicsState
    goal: jax.Array


class HandReach(ReachingEnv):
    tolerance = 0.01

    def __init__(self, backend: Backend, dense: bool = False):
        super().__init__(observed=63, goal=15, actions=20, dense=dense)
        model = lean_model()
        self.physics = backend.load(model, SUBSTEPS, ("site_xpos", "cvel", "subtree_com"))
        self._tips = np.array([model.site(name).id for name in reach.FINGERTIP_SITE_NAMES])
        self._start = mujoco.MjData(model)
        for joint, angle in reach.DEFAULT_INITIAL_QPOS.items():
            self._start.joint(joint).qpos = angle
        mujoco.mj_forward(model, self._start)
        self._rest = self._start.site_xpos[self._tips]

    def reset(self, key: jax.Array) -> tuple[HandState, PyTree]:
        physics = self.physics.default_state(key)._replace(qpos=jnp.array(self._start.qpos))
        state = HandState(physics, self._draw_goal(key).ravel())
        return state, self._observe(state, jnp.array(self._rest))

    def step(self, state: HandState, action: jax.Array) -> tuple[HandState, Outcome]:
        model = self.physics.model
        low, high = model.actuator_ctrlrange.T
        ctrl = low + (jnp.clip(action, -1.0, 1.0) + 1) / 2 * (high - low)
        physics, fields, diverged = self.physics.step(state.physics._replace(ctrl=ctrl))
        # Positions are one substep old, and the reference's substep is shorter.
        tips, bodies = fields["site_xpos"][self._tips], model.site_bodyid[self._tips]
        spin, velocity = jnp.split(fields["cvel"][bodies], 2, axis=1)
        velocity += jnp.cross(spin, tips - fields["subtree_com"][model.body_rootid[bodies]])
        tips += (model.opt.timestep - STOCK_TIMESTEP) * velocity
        state = HandState(physics, state.goal)
        return state, self.outcome(self._observe(state, tips), diverged=diverged)

    def scenery(self) -> mujoco.MjData:
        model = _stock_spec().compile()
        assets.aim_camera(model, self._rest.mean(axis=0), 0.4, 55, -25)
        return mujoco.MjData(model)

    def _draw_goal(self, key: jax.Array) -> jax.Array:
        finger_key, noise_key, rest_key = jax.random.split(key, 3)
        meeting = self._start.body("robot0:palm").xpos + MEETING_POINT
        meeting += MEETING_NOISE * jax.random.normal(noise_key, (3,))
        way = meeting - self._rest
        met = meeting - GAP * way / jnp.linalg.norm(way, axis=1, keepdims=True)
        tips = jnp.arange(len(self._tips))
        moves = (tips == THUMB) | (tips == jax.random.randint(finger_key, (), 0, THUMB))
        moves &= ~jax.random.bernoulli(rest_key, REST_SHARE)
        return jnp.where(moves[:, None], met, self._rest)

    def _observe(self, state: HandState, tips: jax.Array) -> PyTree:
        observation = jnp.concatenate([state.physics.qpos, state.physics.qvel, tips.ravel()])
        return {OBSERVATION: observation, ACHIEVED: tips.ravel(), DESIRED: state.goal}

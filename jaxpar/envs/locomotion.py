"""Gymnasium's HalfCheetah-v5 and Humanoid-v5, from its own model files."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxpar.core.env import Env
from jaxpar.core.types import Outcome
from jaxpar.envs import assets
from jaxpar.physics import Backend, Fields, PhysicsState

SUBSTEPS = 5
CONTROL_COST = 0.1


class Runner(Env):
    horizon = 1000
    period: float

    def __init__(self, backend: Backend, spec: mujoco.MjSpec, size: int, fields: tuple[str, ...]):
        spec.option.solver = mujoco.mjtSolver.mjSOL_NEWTON  # MJX lacks PGS.
        spec.option.iterations = spec.option.ls_iterations = 10
        # One tree has no islands to find.
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
        model = spec.compile()
        self.physics = backend.load(model, SUBSTEPS, fields)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(*model.actuator_ctrlrange.T.astype(np.float32))


def _load(file: str) -> mujoco.MjSpec:
    return assets.load_spec("gymnasium", f"envs/mujoco/assets/{file}")


class HalfCheetah(Runner):
    START_NOISE = 0.1
    recentred = (0,)

    def __init__(self, backend: Backend):
        spec = _load("half_cheetah.xml")
        # MuJoCo warns about the file's way of setting the total mass, and asks for this one.
        mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
        scale = mass / spec.compile().body_mass.sum()
        for geom in spec.geoms:
            geom.density *= scale
        super().__init__(backend, spec, size=17, fields=())

    def reset(self, key: jax.Array) -> tuple[PhysicsState, jax.Array]:
        (pose_key, speed_key), state = jax.random.split(key), self.physics.default_state(key)
        state = state._replace(
            qpos=state.qpos + _uniform(pose_key, state.qpos, self.START_NOISE),
            qvel=self.START_NOISE * jax.random.normal(speed_key, state.qvel.shape),
        )
        return state, self._observe(state)

    def step(self, state: PhysicsState, action: jax.Array) -> tuple[PhysicsState, Outcome]:
        # The floor is the same everywhere, and float32 is finest near the origin.
        state = state._replace(qpos=state.qpos.at[0].set(0.0), ctrl=action)
        state, _, diverged = self.physics.step(state)
        reward = state.qpos[0] / self.period - CONTROL_COST * jnp.sum(action**2)
        return state, Outcome(self._observe(state), reward, diverged=diverged)

    def _observe(self, state: PhysicsState) -> jax.Array:
        return jnp.concatenate([state.qpos[1:], state.qvel])


class HumanoidState(NamedTuple):
    physics: PhysicsState
    lead: jax.Array
    """How far the centre of mass is ahead of the torso."""


class Humanoid(Runner):
    START_NOISE, HEALTHY_HEIGHT, HEALTHY_REWARD, SPEED_REWARD = 0.01, (1.0, 2.0), 5.0, 1.25
    CONTACT_COST, MAX_CONTACT_COST = 5e-7, 10.0
    FIELDS = ("subtree_com", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    recentred = (0, 1)

    def __init__(self, backend: Backend):
        spec = _load("humanoid.xml")
        # MuJoCo works out cfrc_ext only for a model with a sensor that needs it.
        spec.body("torso").add_site(name="imu")
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_ACCELEROMETER,
            objtype=mujoco.mjtObj.mjOBJ_SITE,
            objname="imu",
        )
        super().__init__(backend, spec, size=348, fields=self.FIELDS)

    def reset(self, key: jax.Array) -> tuple[HumanoidState, jax.Array]:
        (pose_key, speed_key), physics = jax.random.split(key), self.physics.default_state(key)
        physics = physics._replace(
            qpos=physics.qpos + _uniform(pose_key, physics.qpos, self.START_NOISE),
            qvel=_uniform(speed_key, physics.qvel, self.START_NOISE),
        )
        return self._observe(physics, self.physics.forward(physics))

    def step(self, state: HumanoidState, action: jax.Array) -> tuple[HumanoidState, Outcome]:
        # The floor is the same everywhere, and float32 is finest near the origin.
        physics = state.physics._replace(qpos=state.physics.qpos.at[:2].set(0.0), ctrl=action)
        physics, _, diverged = self.physics.step(physics)
        # The step's own cfrc_ext is from before its last substep. The reference's is from after.
        fields = self.physics.forward(physics)
        speed = (fields["subtree_com"][1, 0] - state.lead) / self.period
        low, high = self.HEALTHY_HEIGHT
        healthy = (low < physics.qpos[2]) & (physics.qpos[2] < high)
        impact = self.CONTACT_COST * jnp.sum(fields["cfrc_ext"] ** 2)
        cost = CONTROL_COST * jnp.sum(action**2) + jnp.minimum(impact, self.MAX_CONTACT_COST)
        reward = self.SPEED_REWARD * speed + self.HEALTHY_REWARD * healthy - cost
        state, obs = self._observe(physics, fields)
        return state, Outcome(obs, reward, ~healthy, diverged)

    def _observe(self, physics: PhysicsState, fields: Fields) -> tuple[HumanoidState, jax.Array]:
        parts = [
            *(physics.qpos[2:], physics.qvel, fields["cinert"][1:], fields["cvel"][1:]),
            *(fields["qfrc_actuator"][6:], fields["cfrc_ext"][1:]),
        ]
        state = HumanoidState(physics, fields["subtree_com"][1, 0] - physics.qpos[0])
        return state, jnp.concatenate([part.ravel() for part in parts])


def _uniform(key: jax.Array, like: jax.Array, limit: float) -> jax.Array:
    return jax.random.uniform(key, like.shape, minval=-limit, maxval=limit)

"""Move the tip of an arm to a point. `jaxpar check task.py:Reach` finds mistakes in it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco

import jaxpar
from jaxpar import Outcome, PhysicsState

State = tuple[PhysicsState, jax.Array]  # the simulation, and the goal
MAX_TURN = 0.2  # radians from a joint's angle to its servo's target


class Reach(jaxpar.ReachingEnv):
    horizon, tolerance = 50, 0.05  # steps in an episode, and metres from the goal

    def __init__(self, backend: jaxpar.Backend):
        model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("robot.xml")))
        super().__init__(observed=model.nq + model.nv + 3, goal=3, actions=model.nu)
        self.physics = backend.load(model, substeps=4, fields=["site_xpos"])
        self.tip, self.home = model.site("tip").id, model.key("home").qpos

    def reset(self, key: jax.Array) -> tuple[State, dict]:
        start, aim = jax.random.uniform(key, (2, self.home.size), minval=-1, maxval=1)
        physics = self.physics.default_state(key)._replace(qpos=self.home + 0.1 * start)
        # The tip of some other pose is a goal that the arm can reach.
        aimed = self.physics.forward(physics._replace(qpos=self.home + 0.6 * aim))
        state = physics, aimed["site_xpos"][self.tip]
        return state, self.observe(state, self.physics.forward(physics))

    def step(self, state: State, action: jax.Array) -> tuple[State, Outcome]:
        physics, goal = state
        physics = physics._replace(ctrl=physics.qpos + MAX_TURN * action)
        physics, fields, diverged = self.physics.step(physics)
        state = physics, goal
        return state, self.outcome(self.observe(state, fields), diverged=diverged)

    def observe(self, state: State, fields: dict) -> dict:
        (physics, goal), tip = state, fields["site_xpos"][self.tip]
        observation = jnp.concatenate([physics.qpos, physics.qvel, tip])
        return {"observation": observation, "achieved_goal": tip, "desired_goal": goal}

"""Tiny tasks whose right answers are known."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

from jaxpar.core.env import Env, GoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Outcome, Verdict

SMALL = {
    "num_envs": 8,
    "rollout_steps": 10,
    "batch_size": 32,
    "replay_ratio": 4,
    "total_steps": 240,
    "eval_every": 160,
    "eval_episodes": 7,
    "devices": 1,
    "agent": {"hidden": [16]},
    "replay": {"capacity": 1600},
}


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


def goal_space(observation, goal):
    return spaces.Dict({OBSERVATION: box(observation), ACHIEVED: box(goal), DESIRED: box(goal)})


class Treadmill(Env):
    """Reward -1 for ever. The observation counts the steps."""

    observation_space, action_space, horizon = box(1), spaces.Box(-1, 1, (1,)), 10

    def __init__(self, backend=None, ends_at=np.inf, choices=False):
        self.ends_at = ends_at
        if choices:
            self.action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action):
        return state + 1, Outcome(state + 1, jnp.float32(-1), state[0] + 1 >= self.ends_at)


class Faulty(Treadmill):
    """Half of its episodes give a NaN at their fourth step."""

    def reset(self, key):
        return (jnp.zeros(1), jax.random.bernoulli(key)), jnp.zeros(1)

    def step(self, state, action):
        count = jnp.where(state[1] & (state[0] == 3), jnp.nan, state[0] + 1)
        return (count, state[1]), Outcome(count, jnp.float32(-1))


class Point(GoalEnv):
    """A point on a line. It ends on success; overshooting costs more, and so does acting."""

    observation_space, action_space, horizon = goal_space(1, 1), spaces.Box(-1, 3, (1,)), 10

    def __init__(self, backend=None):
        pass

    def reset(self, key):
        position, goal = jax.random.uniform(key, (2, 1), minval=-1, maxval=1)
        obs = {OBSERVATION: position, ACHIEVED: position, DESIRED: goal}
        return obs, obs

    def step(self, state, action):
        position = state[ACHIEVED] + 0.15 * (action - 1)
        obs = {**state, OBSERVATION: position, ACHIEVED: position}
        return obs, self.outcome(obs, info={"cost": 0.01 * jnp.sum(action**2)})

    def judge(self, achieved, goal, info):
        miss = (achieved - goal)[0]
        success = jnp.abs(miss) < 0.1
        reward = jnp.where(success, 0.0, jnp.where(miss > 0, -2.0, -1.0)) - info["cost"]
        return Verdict(reward, success, success)


class Wide(Point):
    action_space = spaces.Box(-3, 5, (1,))


class Nested(Env):
    """Observations of many shapes and types. The best action is on the side that `cue` names."""

    horizon, critic_only = 4, ("2/secret",)
    observation_space = spaces.Tuple(
        [
            spaces.Box(0, 255, (10, 10), np.uint8),
            box(10),
            spaces.Dict(
                cue=spaces.Discrete(2, start=5),
                dice=spaces.MultiDiscrete([2, 3]),
                flags=spaces.MultiBinary(3),
                secret=box(2),
            ),
        ]
    )
    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, backend=None):
        pass

    def reset(self, key):
        cue = jax.random.randint(key, (), 5, 7)
        named = {"cue": cue, "dice": jnp.array([1, 2]), "flags": jnp.int8([0, 1, 0])}
        obs = (
            jnp.full((10, 10), 200, jnp.uint8),
            jnp.ones(10),
            named | {"secret": jnp.ones(2) * cue},
        )
        return obs, obs

    def step(self, state, action):
        return state, Outcome(state, self.lean(action) * (2.0 * state[2]["cue"] - 11))

    def lean(self, action):
        return jnp.clip(action[0], -1, 1)


class NestedChoices(Nested):
    action_space = spaces.Discrete(3, start=-1)

    def lean(self, action):
        return action


SLIDER_XML = """
<mujoco>
  <option timestep="0.02"/>
  <worldbody>
    <body name="cart">
      <joint name="x" type="slide" axis="1 0 0" damping="10"/>
      <geom size="0.1" mass="0.2" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator><motor joint="x" gear="40"/></actuator>
</mujoco>
"""


class Slider(GoalEnv):
    """A cart on a rail: the smallest MuJoCo task, since MJX is slow to compile."""

    observation_space, action_space, horizon = goal_space(2, 1), spaces.Box(-1, 1, (1,)), 10

    def __init__(self, backend):
        self.physics = backend.load(mujoco.MjModel.from_xml_string(SLIDER_XML), 2, ["xpos"])

    def reset(self, key):
        position, goal = jax.random.uniform(key, (2, 1), minval=-0.5, maxval=0.5)
        physics = self.physics.default_state(key)._replace(qpos=position)
        return (physics, goal), self.observe(physics, self.physics.forward(physics), goal)

    def step(self, state, action):
        physics, fields, diverged = self.physics.step(state[0]._replace(ctrl=action))
        obs = self.observe(physics, fields, state[1])
        return (physics, state[1]), self.outcome(obs, diverged=diverged)

    def observe(self, physics, fields, goal):
        state = jnp.concatenate([physics.qpos, physics.qvel])
        return {OBSERVATION: state, ACHIEVED: fields["xpos"][1, :1], DESIRED: goal}

    def judge(self, achieved, goal, info):
        success = jnp.abs(achieved - goal)[0] < 0.1
        return Verdict(success - 1.0, jnp.array(False), success)

"""A Gymnasium goal env, as a user would register it."""

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """It ends on success, gives up past a wall, and its reward needs `info`."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        {
            key: spaces.Box(-np.inf, np.inf, (1,), np.float64)
            for key in ("observation", "achieved_goal", "desired_goal")
        }
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.position, self.goal), self.count = self.np_random.uniform(-1, 1, (2, 1)), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.count = self.position + 0.2 * action, self.count + 1
        info = {"cost": 0.01 * abs(action[0]), "note": "text"}
        arrived = self.compute_terminated(self.position, self.goal, info)
        reward = self.compute_reward(self.position, self.goal, info)
        return (
            self.observe(),
            reward,
            arrived,
            abs(self.position[0]) > 1.3,
            info | {"is_success": arrived},
        )

    def observe(self):
        return {
            "observation": np.array([1.0 * self.count]),
            "achieved_goal": self.position.copy(),
            "desired_goal": self.goal.copy(),
        }

    def compute_terminated(self, achieved, goal, info):
        return bool(abs(achieved - goal)[0] < 0.1)

    def compute_reward(self, achieved, goal, info):
        return self.compute_terminated(achieved, goal, info) - 1.0 - info["cost"]


class Prize(Walk):
    """It pays 1 at the goal. Only `step` knows when it ends, and that a fall costs 5."""

    def __init__(self, ends):
        self.ends = ends

    @property
    def compute_terminated(self):
        raise AttributeError

    def step(self, action):
        self.position = self.position + 0.2 * action
        reward = self.compute_reward(self.position, self.goal, {})
        fell = self.position[0] < -0.9
        ended = bool(fell or (self.ends and reward))
        return self.observe(), -5.0 if fell else reward, ended, False, {}

    def compute_reward(self, achieved, goal, info):
        return float(abs(achieved - goal)[0] < 0.1)


class Marked(Walk):
    """As in Meta-World, each reset moves a site of its model, whatever the seed."""

    def __init__(self, mass):
        body = f'<body><geom size="1" mass="{mass}"/><site/></body>'
        self.model = mujoco.MjModel.from_xml_string(
            f"<mujoco><worldbody>{body}</worldbody></mujoco>"
        )

    def reset(self, *, seed=None, options=None):
        self.model.site_pos = np.random.default_rng().normal(size=3)
        return super().reset(seed=seed)


gymnasium.register("Marked-v0", Marked, max_episode_steps=12)
gymnasium.register("Prize-v0", Prize, max_episode_steps=12, kwargs={"ends": True})
gymnasium.register("Prizes-v0", Prize, max_episode_steps=12, kwargs={"ends": False})
gymnasium.register("Walk-v0", Walk, max_episode_steps=12)
gymnasium.register("Endless-v0", Walk)

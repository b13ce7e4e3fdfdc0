"""A task's episodes, step by step, as poses of a MuJoCo scene."""

from typing import Any

import jax
import mujoco
import numpy as np

from jaxpar.agents.policy import Policy
from jaxpar.core.env import Env, GoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import with_exact_products
from jaxpar.core.types import DESIRED, PyTree, strongly_typed
from jaxpar.engine.seeds import seed_keys
from jaxpar.physics.state import PhysicsState, with_changed, worlds_in


def scenery_of(env: Any) -> mujoco.MjData | None:
    return env.scenery() or (env.physics and mujoco.MjData(env.physics.model))


class Performance:
    """One env and its policy, whose `params` may be replaced. `scenery` follows the env."""

    def __init__(self, env: Env, policy: Policy, scenery: mujoco.MjData, seed: int):
        self.env, self.scenery, self.params = env, scenery, policy.params
        self.episodes, (self._key,) = 0, seed_keys([seed], stream=2)
        self._first_memory = policy.initial_memory
        act = with_exact_products(policy.agent.policy_step)

        def step(params: PyTree, state: PyTree, obs: PyTree, memory: Any, push: Any) -> PyTree:
            action, memory = act(params, obs, memory)
            state = with_changed(state, "qfrc_applied", lambda force: force + push)
            pushed = worlds_in(state)[0].qfrc_applied
            state, outcome = env.step(state, action)
            # The push ends with the step. Where the task has set a force itself, it has already.
            state = with_changed(state, "qfrc_applied", lambda now: now - push * (now == pushed))
            return strongly_typed((state, outcome, memory))

        self._reset, self._step = jax.jit(lambda key: strongly_typed(env.reset(key))), jax.jit(step)

    def restart(self) -> None:
        self._state, self._obs = self._reset(jax.random.fold_in(self._key, self.episodes))
        self._memory, self._travelled = self._first_memory, 0
        self.episodes, self.steps, self.episode_return, self.over = self.episodes + 1, 0, 0.0, False
        self._show()

    def advance(self, push: np.ndarray | None = None) -> None:
        """`push` is added to `qfrc_applied`. After a step that diverges, the scenery stays put."""
        self._state, outcome, self._memory = self._step(
            self.params, self._state, self._obs, self._memory, 0.0 if push is None else push
        )
        self._obs, self.steps = outcome.obs, self.steps + 1
        self.over = bool(outcome.diverged or outcome.terminated or self.steps >= self.env.horizon)
        if not outcome.diverged:
            self.episode_return += float(outcome.reward)
            self._show()

    @property
    def simulation(self) -> PhysicsState:
        for world in worlds_in(self._state):
            return world
        raise JaxparError("to be shown, a task must keep its PhysicsState within its state")

    @property
    def goal_points(self) -> np.ndarray:
        """None but those of a goal that is points in space."""
        goal = np.asarray(self._obs[DESIRED]) if isinstance(self.env, GoalEnv) else np.zeros(0)
        is_points = goal.dtype.kind == "f" and goal.size % 3 == 0
        return goal.reshape(-1, 3) if is_points else np.zeros((0, 3))

    @property
    def goal_radius(self) -> float:
        return getattr(self.env, "tolerance", self.scenery.model.stat.extent / 25) / 2

    def _show(self) -> None:
        data, state, recentred = self.scenery, self.simulation, list(self.env.recentred)
        qpos = np.array(state.qpos, float)
        qpos[recentred] = self._travelled = qpos[recentred] + self._travelled
        if data.qpos.shape == qpos.shape:
            data.qpos, data.qvel = qpos, state.qvel
        else:
            simulated = self.env.physics.model
            for joint, angles in enumerate(np.split(qpos, simulated.jnt_qposadr[1:])):
                data.joint(simulated.joint(joint).name).qpos = angles
        if data.mocap_pos.shape == state.mocap_pos.shape:
            data.mocap_pos, data.mocap_quat = state.mocap_pos, state.mocap_quat
        mujoco.mj_fwdKinematics(data.model, data)

"""A task as a Stable-Baselines3 `VecEnv`, in place of `SubprocVecEnv`."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from gymnasium.vector import AutoresetMode

from jaxpar.adapters.vector import make_vec
from jaxpar.core.errors import JaxparError, import_extra
from jaxpar.core.types import PyTree
from jaxpar.envs.making import Task

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv
else:
    VecEnv = import_extra("stable_baselines3.common.vec_env", "sb3").VecEnv


class SB3VecEnv(VecEnv):
    """It takes the arguments of `make_vec`, and reports episodes as SB3's `Monitor` does."""

    def __init__(self, task: Task, num_envs: int = 1, **options: Any):
        self.envs = make_vec(task, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        self._started, self._totals = time.time(), np.zeros((num_envs, 2))
        self._needs_info = False
        super().__init__(
            num_envs, self.envs.single_observation_space, self.envs.single_action_space
        )

    def reset(self) -> PyTree:
        obs, _ = self.envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._totals[:] = 0
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[PyTree, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        obs, rewards, terminated, truncated, info = self.envs.step(self._actions)
        self._needs_info = "task" in info
        columns = _unmasked(info) | {"TimeLimit.truncated": truncated & ~terminated}
        leaves, structure = jax.tree.flatten(columns)
        infos, dones = (
            [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)],
            terminated | truncated,
        )
        self._totals += np.stack([rewards, np.ones_like(rewards)], axis=1)
        for row in np.flatnonzero(dones):
            (total, length), seconds = self._totals[row], time.time() - self._started
            infos[row]["episode"] = {"r": float(total), "l": int(length), "t": seconds}
            infos[row]["terminal_observation"] = info["final_obs"][row]
        self._totals[dones] = 0
        return obs, rewards, dones, infos

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        method = (
            self._reward
            if method_name == "compute_reward"
            else getattr(self.envs.task, method_name)
        )
        return [method(*args, **kwargs)] * len(list(self._get_indices(indices)))

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        home = self.envs if attr_name == "render_mode" else self.envs.task
        return [getattr(home, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise JaxparError(f"the task is compiled, so setting {attr_name} would have no effect")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]

    def close(self) -> None:
        self.envs.close()

    def _reward(self, achieved: np.ndarray, goal: np.ndarray, infos: Sequence[dict]) -> np.ndarray:
        if not self._needs_info:
            return self.envs.compute_reward(achieved, goal)
        if "task" not in infos[0]:
            raise JaxparError("this task's reward needs its info. Give HER copy_info_dict=True.")
        info = jax.tree.map(lambda *rows: np.stack(rows), *(info["task"] for info in infos))
        return self.envs.compute_reward(achieved, goal, info)


def _unmasked(info: dict[str, Any]) -> dict[str, Any]:
    kept = {k: v for k, v in info.items() if f"_{k}" in info and not k.startswith("final_")}
    return {
        key: _unmasked(value) if isinstance(value, dict) else value for key, value in kept.items()
    }

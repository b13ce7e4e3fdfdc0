"""A task as a Gymnasium vector env."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array

from jaxpar.core.batch import EnvState
from jaxpar.core.env import Env, GoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.core.types import PyTree, select, zeros_like
from jaxpar.engine import machine
from jaxpar.envs.making import Task, make

_MODES = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP


@in_float32
def make_vec(
    task: Task,
    num_envs: int = 1,
    *,
    physics: str = "auto",
    task_options: Mapping[str, Any] | None = None,
    randomize: Mapping[str, Any] | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
) -> "JaxparVectorEnv":
    """`num_envs` envs of a task, stepped by one compiled call, with NumPy arrays."""
    if not (isinstance(num_envs, int | np.integer) and num_envs >= 1):
        raise JaxparError(f"num_envs must be a whole number, at least 1, not {num_envs!r}")
    if autoreset_mode not in (*_MODES, *(mode.value for mode in _MODES)):
        raise JaxparError(f"autoreset_mode must be NEXT_STEP or SAME_STEP, not {autoreset_mode!r}")
    machine.cache_compilations()
    env = make(task, physics, task_options=task_options, randomize=randomize)
    if not isinstance(env, Env):
        raise JaxparError(f"{task} is already Gymnasium's. Use gymnasium.make_vec.")
    return JaxparVectorEnv(env, num_envs, AutoresetMode(autoreset_mode))


class JaxparVectorEnv(VectorEnv):
    """A step that diverges is truncated, with the observation before it and no reward."""

    def __init__(self, env: Env, num_envs: int, autoreset_mode: AutoresetMode):
        self.task, self.num_envs = env, num_envs
        self.metadata = {"autoreset_mode": autoreset_mode}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self._envs, self._same_step = env.make_batch(), autoreset_mode == AutoresetMode.SAME_STEP
        self._like = create_empty_array(env.observation_space, 0)
        self._reset, self._step = jax.jit(self._start), jax.jit(self._advance)
        self._judge = jax.jit(jax.vmap(env.judge)) if isinstance(env, GoalEnv) else None
        self._carry: tuple[EnvState, jax.Array] | None = None

    @in_float32
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[PyTree, dict[str, Any]]:
        if options:
            raise JaxparError(f"reset takes no options, but got {', '.join(options)}")
        super().reset(seed=seed)
        self._carry = self._reset(self.np_random.integers(2**32, size=2, dtype=np.uint32))
        return self._observation(self._carry[0].obs), {}

    @in_float32
    def step(
        self, actions: Any
    ) -> tuple[PyTree, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions, self.action_space.dtype)
        if actions.shape != self.action_space.shape:
            raise JaxparError(
                f"actions must have shape {self.action_space.shape}, not {actions.shape}"
            )
        if self._carry is None:
            raise JaxparError("call reset before step")
        self._carry, final_obs, results = self._step(*self._carry, actions)
        obs, (reward, terminated, truncated, stepped, info) = (
            self._observation(results[0]),
            jax.tree.map(np.array, results[1:]),
        )
        self._envs.raise_faults()
        done = terminated | truncated
        if not self._same_step:
            return obs, reward, terminated, truncated, _masked(info, stepped)
        infos = _masked(info, ~done)
        if done.any():
            final, rows = self._observation(final_obs), np.full(self.num_envs, None)
            for row in np.flatnonzero(done):
                rows[row] = jax.tree.map(lambda x, row=row: x[row], final)
            infos |= {"final_obs": rows, "final_info": _masked(info, done)}
            infos |= {"_final_obs": done, "_final_info": done}
        return obs, reward, terminated, truncated, infos

    def compute_reward(self, achieved: Any, goal: Any, info: PyTree = None) -> np.ndarray:
        """A goal task's rewards for a batch of goals. `info` is any `infos["task"]`."""
        if self._judge is None:
            raise JaxparError("only a goal task can compute the reward of another goal")
        return np.array(self._judge(achieved, goal, info).reward, np.float32)

    def _start(self, key: jax.Array) -> tuple[EnvState, jax.Array]:
        envs = self._envs.reset(jax.random.split(key, self.num_envs))
        return envs, jnp.zeros(self.num_envs, bool)

    def _advance(self, before: EnvState, waiting: jax.Array, actions: jax.Array) -> PyTree:
        """The engine restarts an env at once. One that is `waiting` has yet to show that."""
        envs, (step, metrics, _) = self._envs.step(before, actions)
        final_obs = select(step.diverged, before.obs, step.next_obs)
        info = {name: value for name, value in metrics.items() if name not in ("return", "length")}
        if "success" in info:
            info["is_success"] = info.pop("success") > 0
        info |= {"diverged": step.diverged} | ({} if step.info is None else {"task": step.info})
        results = step.reward, step.terminated, step.truncated | step.diverged, ~waiting, info
        if self._same_step:
            return (envs, waiting), final_obs, (envs.obs, *results)
        envs, obs = select(waiting, (before, before.obs), (envs, final_obs))
        results = select(waiting, zeros_like(results), results)
        return (envs, step.done & ~waiting), None, (obs, *results)

    def _observation(self, obs: PyTree) -> PyTree:
        return jax.tree.map(lambda like, x: np.array(x, like.dtype), self._like, obs)


def _masked(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium puts beside each entry a mask of the envs that have it."""
    inner = {k: _masked(v, mask) if isinstance(v, dict) else v for k, v in info.items()}
    return inner | {f"_{key}": mask for key in info}

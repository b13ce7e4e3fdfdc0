"""Any Gymnasium env as a task, stepped by Gymnasium's vector workers."""

import atexit
import functools
import itertools
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from jaxpar.core.env import BaseEnv, BaseGoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.host_calls import host_call
from jaxpar.core.types import ACHIEVED, DESIRED, OBSERVATION, Outcome, PyTree, Verdict
from jaxpar.envs.hosted_batch import HostedBatch
from jaxpar.envs.reference import make_reference
from jaxpar.envs.worker import Worker


def host(env_id: str, options: dict[str, Any], workers: int) -> "GymnasiumTask":
    sample = make_reference(env_id, **options)
    space = sample.observation_space
    parts = space.spaces if isinstance(space, gymnasium.spaces.Dict) else {}
    # Goals that are dicts, as in FrankaKitchen, list things to do and cannot be relabelled.
    has_goals = all(key in parts and parts[key].shape is not None for key in (ACHIEVED, DESIRED))
    if OBSERVATION in parts and has_goals and sample.has_wrapper_attr("compute_reward"):
        return GymnasiumGoalTask(sample, env_id, options, workers)
    return GymnasiumTask(sample, env_id, options, workers)


class GymnasiumTask(BaseEnv):
    """Its methods take and give NumPy batches. `pool` names one batch of envs among several."""

    def __init__(self, sample: gymnasium.Env, env_id: str, options: dict[str, Any], workers: int):
        if not (sample.spec and sample.spec.max_episode_steps):
            raise JaxparError(
                f"{env_id} has no time limit. Give one with --task-options.max-episode-steps N."
            )
        self.horizon, self.period = (
            sample.spec.max_episode_steps,
            getattr(sample.unwrapped, "dt", None),
        )
        self.observation_space, self.action_space = sample.observation_space, sample.action_space
        self.name, self.options, self.source = env_id, options, sample.unwrapped
        self.sample, self._count = sample, workers
        self._workers: Any = None
        sample.reset(seed=0)
        self.action_space.seed(0)
        self._first_step = sample.step(self.action_space.sample())
        self.blank = jax.tree.map(_zeros, self._outcome(*self._first_step))

    def make_batch(self) -> HostedBatch:
        return HostedBatch(self)

    def start(self, pool: int, seeds: np.ndarray, chosen: np.ndarray) -> PyTree:
        """Start an episode in the `chosen` envs. Only their observations are meant."""
        rows = self._call("start", pool, seeds, chosen)
        return _stack(
            self.blank.obs, [self.blank.obs if row is None else _plain(row) for row in rows]
        )

    def advance(self, pool: int, actions: np.ndarray) -> tuple[Outcome, np.ndarray]:
        """Each env's outcome, and whether the task itself cut its episode short."""
        steps = self._call("advance", pool, actions)
        outcomes = _stack(self.blank, [self._outcome(*step) for step in steps])
        return outcomes, np.array([step[3] for step in steps], bool)

    def replay(self, pool: int, seeds: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> None:
        """Start every env, and play the first `steps` of its actions."""
        self._call("replay", pool, seeds, actions, steps)

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        self._workers = None
        atexit.unregister(self.close)

    def _outcome(self, obs: PyTree, reward: float, terminated: bool, _: bool, info: Any) -> Outcome:
        metrics = {}
        if name := next(
            (key for key in ("is_success", "success") if key in self._first_step[4]), None
        ):
            metrics["success"] = np.float32(info.get(name, 0))
        return Outcome(_plain(obs), np.float32(reward), np.bool_(terminated), metrics=metrics)

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        if self._workers is None:
            makers = [
                functools.partial(Worker, self.name, self.options, n, self._count)
                for n in range(self._count)
            ]
            # JAX has threads, which a fork would not bring along.
            self._workers = (
                AsyncVectorEnv(makers, context="spawn") if makers[1:] else SyncVectorEnv(makers)
            )
            if makers[1:]:  # At exit they would ignore multiprocessing's SIGTERM too.
                atexit.register(self.close)
        return list(itertools.chain(*self._workers.call(method, *arguments)))


class GymnasiumGoalTask(GymnasiumTask, BaseGoalEnv):
    """HER asks the env's own `compute_reward` and `compute_terminated`, one step at a time."""

    def __init__(self, sample: gymnasium.Env, env_id: str, options: dict[str, Any], workers: int):
        super().__init__(sample, env_id, options, workers)
        self.judges_termination = sample.has_wrapper_attr("compute_terminated")

    def judge(self, achieved: jax.Array, goal: jax.Array, info: PyTree) -> Verdict:
        like = Verdict(np.float32(0), np.False_, np.False_)
        return host_call(self._judge_all, like, (achieved, goal, info))

    def _outcome(self, obs: PyTree, reward: float, terminated: bool, _: bool, info: Any) -> Outcome:
        kept = {key: np.asarray(info.get(key, blank)) for key, blank in self._blank_info.items()}
        return super()._outcome(obs, reward, terminated, _, info)._replace(info=kept)

    @functools.cached_property
    def _blank_info(self) -> dict[str, np.ndarray]:
        """The numbers in `info`, which a reward may depend on."""
        numeric = int | float | np.number | np.bool_ | np.ndarray
        return {k: _zeros(v) for k, v in self._first_step[4].items() if isinstance(v, numeric)}

    def _judge_all(self, steps: PyTree) -> Verdict:
        (achieved, goals, infos), env = steps, self.sample
        shape = goals.shape[: goals.ndim - len(self.observation_space[DESIRED].shape)]
        reward_of = env.get_wrapper_attr("compute_reward")
        ends = self.judges_termination and env.get_wrapper_attr("compute_terminated")
        rewards, terminated = np.zeros(shape, np.float32), np.zeros(shape, bool)
        for row in np.ndindex(shape):
            arguments = achieved[row], goals[row], {key: value[row] for key, value in infos.items()}
            rewards[row] = reward_of(*arguments)
            if ends:
                terminated[row] = ends(*arguments)
        goal, info = self._first_step[0][DESIRED], self._first_step[4]
        return Verdict(rewards, terminated, success=rewards >= reward_of(goal, goal, info))


def _plain(obs: PyTree) -> PyTree:
    """Arrays in plain dicts and tuples, however the env wrote them."""
    if isinstance(obs, dict):
        return {key: _plain(part) for key, part in obs.items()}
    return tuple(map(_plain, obs)) if isinstance(obs, tuple) else np.asarray(obs)


def _zeros(value: Any) -> np.ndarray:
    return np.zeros(np.shape(value), jax.dtypes.result_type(value))


def _stack(blank: PyTree, rows: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda like, *parts: np.array(parts, like.dtype), blank, *rows)

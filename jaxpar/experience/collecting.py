"""Experience from any policy, outside training."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from jaxpar.agents.policy import Policy
from jaxpar.core.batch import Act, EnvBatch, EnvState
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.core.types import PyTree, Transition
from jaxpar.engine import machine
from jaxpar.engine.evaluation import acting
from jaxpar.engine.seeds import check_seed, seed_keys, unstack
from jaxpar.envs.making import Task, make
from jaxpar.experience.episodes import join_steps

STRETCH = 50  # compiled steps between looks at whether every episode has ended
Playing: TypeAlias = tuple[PyTree, EnvState]
"""The policy's memory, and the envs."""


@in_float32
def collect(
    env: Task,
    policy: Callable[..., Any],
    *,
    episodes: int | None = None,
    steps: int | None = None,
    num_envs: int | None = None,
    seed: int = 0,
) -> Transition:
    """Play `policy(obs)`, or `policy(obs, key)`, and give what happened as NumPy arrays.

    `episodes` gives that many whole episodes, one after another. `steps` gives at least that many
    env steps, as `[time, env]`. A loaded policy or a `jax.jit` function is compiled with the envs.
    Any other function is called in Python and, unless `num_envs` says otherwise, for one env.
    """
    if (episodes is None) == (steps is None):
        raise JaxparError("give either episodes or steps")
    for name, count in {"episodes": episodes, "steps": steps, "num_envs": num_envs}.items():
        if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
            raise JaxparError(f"{name} must be a whole number, at least 1, not {count!r}")
    check_seed(seed)
    machine.cache_compilations()
    task = env if isinstance(env, BaseEnv) else make(env)
    player = _Player(task.make_batch(), policy, seed)
    most = steps or (episodes or 0) * task.horizon
    player.check_room(most)
    if num_envs is None:
        num_envs = (
            min(max(most // task.horizon, 1), player.envs.max_evaluated) if player.compiled else 1
        )
    if episodes:
        collected = player.episodes(episodes, min(num_envs, episodes))
    else:
        collected = player.steps(-(-most // num_envs), num_envs)
    player.envs.raise_faults()
    return collected


class _Player:
    def __init__(self, envs: EnvBatch, policy: Callable[..., Any], seed: int):
        self.envs, self.key, self._policy = envs, seed_keys([seed], stream=3)[0], policy
        self.compiled = isinstance(policy, Policy | jax.stages.Wrapped)
        parameters = inspect.signature(policy).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        self._takes_key = len(required) > 1
        self._reset, self._step = jax.jit(self._start), jax.jit(envs.step)
        self._rollout = jax.jit(self._compiled_stretch, static_argnums=1)
        self._shapes = envs.step_shapes()
        if isinstance(policy, Policy):
            policy.check_fits(envs.env)

    def check_room(self, steps: int) -> None:
        size = steps * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self._shapes))
        if 2 * size > (free := psutil.virtual_memory().available):
            raise JaxparError(
                f"up to {steps:,} steps need {2 * size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is "
                "free. Collect fewer at a time."
            )

    def episodes(self, count: int, num_envs: int) -> Transition:
        """Episode i has an env of its own, with key i, so `num_envs` changes only the speed."""
        rounds = []
        for first in range(0, count, num_envs):
            ids = first + np.arange(num_envs)
            state, playing, stretches = self._reset(ids), ids < count, []
            while playing.any():
                state, stretch = self._play(state, min(STRETCH, self.envs.env.horizon))
                stretches.append(stretch)
                playing = playing & ~stretch.done.any(axis=0)
            steps = jax.tree.map(lambda x: x.swapaxes(0, 1), join_steps(stretches))
            kept = (np.cumsum(steps.done, axis=1) == steps.done) & (ids < count)[:, None]
            rounds.append(jax.tree.map(lambda x, kept=kept: x[kept], steps))
        return join_steps(rounds)

    def steps(self, time: int, num_envs: int) -> Transition:
        state, stretches = self._reset(np.arange(num_envs)), []
        for _ in range(1 if self.compiled else time):
            state, stretch = self._play(state, time)
            stretches.append(stretch)
        return join_steps(stretches)

    def _start(self, ids: jax.Array) -> Playing:
        envs = self.envs.reset(jax.vmap(jax.random.fold_in, (None, 0))(self.key, ids))
        return self._acting(len(ids))[1], envs

    def _play(self, state: Playing, length: int) -> tuple[Playing, Transition]:
        """`length` steps of a compiled policy, or one of any other, as `[time, env]`."""
        if self.compiled:
            state, steps = self._rollout(state, length)
            return state, jax.device_get(steps)
        _, envs = state
        rows = unstack((envs.obs, envs.key, envs.step))
        envs, step = self._step(envs, np.stack([self._call(np, *row) for row in rows]))
        return (None, envs), jax.tree.map(lambda x: np.asarray(x)[None], step.transition)

    def _compiled_stretch(self, state: Playing, length: int) -> tuple[Playing, Transition]:
        act, _ = self._acting(len(state[1].step))
        memory, envs, steps = self.envs.rollout(act, *state, length)
        return (memory, envs), steps.transition

    def _acting(self, count: int) -> tuple[Act, PyTree]:
        if isinstance(self._policy, Policy):
            return acting(self._policy.pure_step, self._policy.initial_memory, count)
        call = jax.vmap(functools.partial(self._call, jnp))
        return lambda _, envs: (None, call(envs.obs, envs.key, envs.step), None), None

    def _call(self, arrays: Any, obs: PyTree, reset_key: jax.Array, step: jax.Array) -> Any:
        keys = []
        if self._takes_key:  # The next reset uses the first two children of this key.
            keys = [jax.random.fold_in(jax.random.fold_in(reset_key, 2), step)]
        action, wanted = arrays.asarray(self._policy(obs, *keys)), self._shapes.action
        if action.shape != wanted.shape or not np.can_cast(action.dtype, wanted.dtype, "same_kind"):
            raise JaxparError(
                f"the policy gave {action.dtype}{list(action.shape)} for one observation, and the "
                f"task's actions are {self.envs.env.action_space}"
            )
        return action.astype(wanted.dtype)

"""Whether a task keeps the `Env` interface, found by tracing it and without running it."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jaxpar.core.env import BaseEnv, Env, GoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import ACHIEVED, DESIRED, Episode, Outcome, PyTree, Verdict, as_json, by_path

_TRACING_REMEDY = (
    "Arrays have no values while JAX traces: use jnp for NumPy and math, and jnp.where for `if`."
)


def check_attributes(env: BaseEnv) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise JaxparError(f"the task must set {name} to a Gymnasium space")
    if not (isinstance(horizon := getattr(env, "horizon", None), int | np.integer) and horizon > 0):
        raise JaxparError(f"the task must set horizon to its time limit in steps, not {horizon}")
    if env.action_space.shape == (0,):
        raise JaxparError(
            "the task has no actions. If its model has no actuators, as no URDF does, add some."
        )
    try:
        as_json(dict(env.export_metadata))
    except (TypeError, ValueError) as error:
        raise JaxparError(f"export_metadata must be a dict that JSON can hold: {error}") from None


def check_contract(env: BaseEnv) -> None:
    """Raise an error for the first breach, since later ones often follow from it."""
    check_attributes(env)
    if not isinstance(env, Env):
        return
    observed, action = jax.eval_shape(
        lambda *x: x, env.observation_space.sample(), env.action_space.sample()
    )
    state, obs = _pair("reset", _trace(env, "reset", jax.random.PRNGKey(0)), "(state, observation)")
    _same("reset's observation", obs, "observation_space", observed)
    after, outcome = _pair("step", _trace(env, "step", state, action), "(state, Outcome)")
    if not isinstance(outcome, Outcome):
        raise JaxparError("step must return (state, jaxpar.Outcome(obs, reward, terminated))")
    _same("step's observation", outcome.obs, "observation_space", observed)
    _same("step's state", after, "reset's", state)
    _scalars("step", {"reward": outcome.reward, **outcome.metrics})
    _scalars("step", {"terminated": outcome.terminated, "diverged": outcome.diverged}, bool)
    _check_totals(env, outcome)
    switched_off = "initial_curriculum" in {*vars(env), *vars(type(env))}
    if env.initial_curriculum is not None:
        _check_curriculum(env, state, obs, outcome)
    elif type(env).update_curriculum is not Env.update_curriculum and not switched_off:
        raise JaxparError("a task that has update_curriculum must set initial_curriculum")
    if isinstance(env, GoalEnv):
        goals = [obs.get(key) if isinstance(obs, dict) else None for key in (ACHIEVED, DESIRED)]
        if None in goals:
            raise JaxparError(f"a goal task's observation is a dict with {ACHIEVED} and {DESIRED}")
        _same(ACHIEVED, goals[0], DESIRED, goals[1])
        if not isinstance(verdict := _trace(env, "judge", *goals, outcome.info), Verdict):
            raise JaxparError("judge must return jaxpar.Verdict(reward, terminated, success)")
        _scalars("judge", {"reward": verdict.reward})
        _scalars("judge", {"terminated": verdict.terminated, "success": verdict.success}, bool)
        if env.goal_features and len(getattr(_trace(env, "goal_features", obs), "shape", ())) != 1:
            raise JaxparError("goal_features must return one vector")


def _check_totals(env: Env, outcome: Outcome) -> None:
    for attribute in ("summed_metrics", "averaged_metrics"):
        if isinstance(names := getattr(env, attribute), str):
            raise JaxparError(f'{attribute} must be a tuple of names, such as ("{names}",)')
        for name in set(names) - set(outcome.metrics):
            raise JaxparError(f"{attribute} has '{name}', which is not among step's metrics")
    for name in set(env.summed_metrics) & set(env.averaged_metrics):
        raise JaxparError(f"the metric '{name}' cannot be both summed and averaged")


def _check_curriculum(env: Env, state: PyTree, obs: PyTree, outcome: Outcome) -> None:
    if len(inspect.signature(env.reset).parameters) < 2:
        raise JaxparError("a task with a curriculum needs reset(self, key, curriculum=FULL_TASK)")
    curriculum, number = jax.eval_shape(lambda: (env.initial_curriculum, 0.0))
    started = _trace(env, "reset", jax.random.PRNGKey(0), curriculum)
    _same("reset's result with a curriculum", started, "that without", (state, obs))
    levels = [name for name, x in by_path({"curriculum": curriculum}).items() if not x.shape]
    metrics = dict.fromkeys(["return", "length", *levels, *outcome.metrics], number)
    updated = _trace(env, "update_curriculum", curriculum, Episode(state, metrics, number))
    _same("update_curriculum's result", updated, "initial_curriculum", curriculum)


@contextlib.contextmanager
def blaming(doing: str) -> Iterator[None]:
    """Turn a failure in the user's code into a message with the line at which it happened."""
    try:
        yield
    except JaxparError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not _is_library(frame.filename)]
        place = f"\n  at {own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""
        traced = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        summary = str(error).strip().partition("\n")[0]
        remedy = f"\n  {_TRACING_REMEDY}" * traced
        raise JaxparError(f"{doing}: {type(error).__name__}: {summary}{place}{remedy}") from error


def _is_library(file: str) -> bool:
    homes = (
        Path(__file__).parents[1],
        Path(jax.__file__).parents[1],
        Path(traceback.__file__).parent,
    )
    return file.startswith("<") or any(Path(file).is_relative_to(home) for home in homes)


def _trace(env: Env, name: str, *arguments: Any) -> PyTree:
    """The shapes that a method gives for one env."""
    method, before = getattr(env, name), dict(vars(env))
    with blaming(f"{name} cannot be jitted"):
        result = jax.eval_shape(lambda *given: method(*given), *arguments)
    for key, value in vars(env).items():
        holds_tracer = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value))
        if holds_tracer or before.get(key, value) is not value:
            raise JaxparError(
                f"{name} changes self.{key}, which jit does only once. Keep it in the state."
            )
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), arguments)
    with blaming(f"{name} cannot be vmapped"):
        jax.eval_shape(jax.vmap(method), *batch)
    return result


def _pair(method: str, result: Any, wanted: str) -> tuple[PyTree, PyTree]:
    if not (isinstance(result, tuple) and len(result) == 2):
        raise JaxparError(f"{method} must return {wanted}")
    return result[0], result[1]


def _same(what: str, given: PyTree, source: str, wanted: PyTree) -> None:
    ours, theirs = ({k: _show(x) for k, x in by_path(tree).items()} for tree in (given, wanted))
    for path in {**theirs, **ours}:
        if ours.get(path) != theirs.get(path):
            part = f" at {path}" * bool(path)
            raise JaxparError(
                f"{what}{part} is {ours.get(path, 'absent')}, but {source} is "
                f"{theirs.get(path, 'without it')}"
            )
    if len({jax.tree.structure(given), jax.tree.structure(wanted)}) > 1:
        raise JaxparError(f"{what} is a {type(given).__name__}, nested otherwise than {source}")


def _scalars(method: str, values: dict[str, Any], dtype: type | None = None) -> None:
    for name, value in values.items():
        if value.shape or (dtype and not jnp.issubdtype(value.dtype, dtype)):
            wanted = "true or false" if dtype else "one number"
            raise JaxparError(f"{method}'s {name} must be {wanted}, not {_show(value)}")


def _show(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"

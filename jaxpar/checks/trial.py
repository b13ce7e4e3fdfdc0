"""A few worlds of a task under random actions, and what their steps give away."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from gymnasium.vector.utils import batch_space

from jaxpar.core.batch import EnvState
from jaxpar.core.env import BaseEnv, BaseGoalEnv
from jaxpar.core.types import ACHIEVED, DESIRED, Outcome, PyTree, by_path

MAX_STEPS = 100


class Trial(NamedTuple):
    first_obs: PyTree
    outcomes: Outcome
    """As `[time, env]`, just as the task gave them."""
    alive: np.ndarray
    """Which of those steps belong to each world's first episode."""
    steps_per_s: float
    states: PyTree
    """Before each step, as `[time, env]`."""
    actions: np.ndarray


def run_trial(env: BaseEnv, count: int) -> Trial:
    """The same starts and actions for any back end."""
    space = batch_space(env.action_space, count)
    space.seed(0)
    actions = np.stack([space.sample() for _ in range(min(env.horizon, MAX_STEPS))])
    batch, keys = env.make_batch(), jax.random.split(jax.random.PRNGKey(0), count)

    def play(envs: EnvState, actions: jax.Array) -> PyTree:
        def act(now: jax.Array, envs: EnvState) -> tuple[jax.Array, jax.Array, PyTree]:
            return now + 1, actions[now], envs.state if env.physics else None

        steps, _, outcomes = batch.rollout(act, 0, envs, len(actions))[2]
        return outcomes, steps.extras, steps.done

    envs = jax.jit(batch.reset)(keys)
    compiled = jax.jit(play).lower(envs, actions).compile()
    started = time.perf_counter()
    outcomes, states, ended = jax.device_get(compiled(envs, actions))
    speed = count * len(actions) / (time.perf_counter() - started)
    alive = np.cumsum(ended, axis=0) == ended
    return Trial(jax.device_get(envs.obs), outcomes, alive, speed, states, actions)


def mistakes(env: BaseEnv, trial: Trial) -> Iterator[str]:
    yield from _sameness(env, trial.first_obs)
    if broken := list(_failures(trial)):
        yield from broken
        return
    outcomes = jax.tree.map(lambda x: x[trial.alive], trial.outcomes)
    if isinstance(env, BaseGoalEnv):
        yield from _disagreements(env, outcomes)


def _sameness(env: BaseEnv, obs: PyTree) -> Iterator[str]:
    remedy = (
        "Draw it with jax.random from reset's key: NumPy's randomness is fixed when JAX traces."
    )
    if not env.fixed_start and all((part == part[0]).all() for part in jax.tree.leaves(obs)):
        yield f"every reset gives the same start. {remedy}"
    elif isinstance(env, BaseGoalEnv) and (obs[DESIRED] == obs[DESIRED][0]).all():
        yield f"every reset gives the same goal. {remedy}"


def _failures(trial: Trial) -> Iterator[str]:
    outcomes, remedy = (
        trial.outcomes,
        "Look for a division by zero, or the root or log of a negative.",
    )
    for name, part in by_path({"observation": trial.first_obs}).items():
        if not np.isfinite(part).all():
            yield f"reset gives NaN or infinity in {name}. {remedy}"
            return
    if (diverged := outcomes.diverged & trial.alive).any():
        yield (
            f"the simulation diverges in {diverged.any(axis=0).mean():.0%} of worlds, "
            f"first at step {diverged.any(axis=1).argmax() + 1}. Shorten the timestep, weaken the "
            "actuators, or add damping or armature."
        )
    values = {"observation": outcomes.obs, "reward": outcomes.reward, "info": outcomes.info}
    for name, part in by_path(values).items():
        bad = ~np.isfinite(part).reshape(*diverged.shape, -1).all(axis=-1) & trial.alive & ~diverged
        if bad.any():
            yield f"step {bad.any(axis=1).argmax() + 1} gives NaN or infinity in {name}. {remedy}"


def _disagreements(env: BaseGoalEnv, outcomes: Outcome) -> Iterator[str]:
    judged = jax.jit(jax.vmap(env.judge))(
        outcomes.obs[ACHIEVED], outcomes.obs[DESIRED], outcomes.info
    )
    for name in ("reward", "terminated") if env.judges_termination else ("reward",):
        stepped, relabelled = getattr(outcomes, name), np.asarray(getattr(judged, name))
        if (wrong := ~np.isclose(stepped, relabelled, rtol=1e-4, atol=1e-5)).any():
            yield (
                f"step's {name} is {stepped[wrong][0]:g} where relabelling with the same goal "
                f"gives {relabelled[wrong][0]:g}, so HER would learn another task. Have step "
                "return self.outcome(obs, info), with all that judge needs in info."
            )

"""A few worlds of a task under random actions, and what their steps give away."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from gymnasium.vector.utils import batch_space

from jaxpar.core.env import Env, GoalEnv
from jaxpar.core.hosted import HostedEnv
from jaxpar.core.types import ACHIEVED, DESIRED, Outcome, PyTree, by_path
from jaxpar.envs.hosted_batch import batch_of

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


def run_trial(env: Env, count: int) -> Trial:
    """The same starts and actions for any back end."""
    space = batch_space(env.action_space, count)
    space.seed(0)
    actions = np.stack([space.sample() for _ in range(min(env.horizon, MAX_STEPS))])
    batch = batch_of(env)
    worlds = jax.jit(batch.reset)(jax.random.split(jax.random.PRNGKey(0), count))

    def step(worlds: PyTree, action: jax.Array) -> tuple[PyTree, tuple[Outcome, PyTree]]:
        if isinstance(env, HostedEnv):
            worlds, seen, _ = batch.step(worlds, action)
            outcome = Outcome(seen.next_obs, seen.reward, seen.terminated, seen.diverged, seen.info)
            return worlds, (outcome, None)
        state, outcome = jax.vmap(env.step)(worlds.state, action)
        return worlds._replace(state=state), (outcome, worlds.state)

    play = jax.jit(lambda *x: jax.lax.scan(step, *x)[1]).lower(worlds, actions).compile()
    started = time.perf_counter()
    outcomes, states = jax.device_get(play(worlds, actions))
    speed = count * len(actions) / (time.perf_counter() - started)
    ended = outcomes.terminated | outcomes.diverged
    alive = np.cumsum(ended, axis=0) == ended
    return Trial(jax.device_get(worlds.obs), outcomes, alive, speed, states, actions)


def mistakes(env: Env, trial: Trial) -> Iterator[str]:
    yield from _sameness(env, trial.first_obs)
    if broken := list(_failures(trial)):
        yield from broken
        return
    outcomes = jax.tree.map(lambda x: x[trial.alive], trial.outcomes)
    if isinstance(env, GoalEnv):
        yield from _disagreements(env, outcomes)


def _sameness(env: Env, obs: PyTree) -> Iterator[str]:
    remedy = (
        "Draw it with jax.random from reset's key: NumPy's randomness is fixed when JAX traces."
    )
    if all((part == part[0]).all() for part in jax.tree.leaves(obs)):
        yield f"every reset gives the same start. {remedy}"
    elif isinstance(env, GoalEnv) and (obs[DESIRED] == obs[DESIRED][0]).all():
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


def _disagreements(env: GoalEnv, outcomes: Outcome) -> Iterator[str]:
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

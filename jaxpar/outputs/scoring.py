"""Scoring a saved policy, in jaxpar's task or in Gymnasium's."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from jaxpar.agents.policy import Policy
from jaxpar.core.env import BaseEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.core.user_code import GYMNASIUM
from jaxpar.engine import machine
from jaxpar.engine.devices import find_devices, own, releasing_programs
from jaxpar.engine.evaluation import Evaluator
from jaxpar.engine.seeds import check_seed, seed_keys, stack_agents
from jaxpar.envs.making import Task
from jaxpar.envs.reference import make_reference
from jaxpar.physics import Randomize
from jaxpar.storage.folder import AgentSource, Run
from jaxpar.storage.policies import load_policy
from jaxpar.storage.tasks import env_of, options_of


@releasing_programs()
@in_float32
def evaluate(
    run: str | Path | Run,
    episodes: int = 100,
    *,
    task: Task | None = None,
    task_options: Mapping[str, Any] | None = None,
    agent: AgentSource | None = None,
    physics: str = "auto",
    randomize: bool | Randomize | Mapping[str, Any] = True,
    gymnasium: str | None = None,
    seed: int = 0,
    policy: str = "best",
) -> dict[str, float]:
    """A run's mean `return`, `length` and, on a goal task, `success` at the last step.

    `task`, or the Gymnasium task `gymnasium`, is played in place of the run's own. `task_options`
    are changes to the run's, and settings as `randomize` take the place of its own.
    """
    if episodes < 1:
        raise JaxparError(f"episodes must be at least 1, not {episodes}")
    check_seed(seed)
    if gymnasium and (task or physics != "auto" or not isinstance(randomize, bool)):
        raise JaxparError("a Gymnasium task has its own physics. Give one of the two options.")
    machine.cache_compilations()
    run = Run.open(run)
    loaded = load_policy(run, policy, agent=agent, task=task)
    if gymnasium:
        with make_reference(
            gymnasium, **options_of(run, GYMNASIUM + gymnasium, task_options)
        ) as env:
            scores = _in_gymnasium(loaded, env, episodes, seed)
    else:
        devices = own(find_devices())
        with contextlib.closing(env_of(run, task, physics, randomize, task_options)) as env:
            scores = _in_jaxpar(loaded, env, devices, episodes, seed)
    return {"episodes": episodes, **scores}


def _in_jaxpar(
    policy: Policy, env: BaseEnv, devices: list[Any], episodes: int, seed: int
) -> dict[str, float]:
    policy.check_fits(env)
    evaluator = Evaluator(env, devices, episodes)
    params = jax.tree.map(lambda x: x[None], policy.params)
    # Not the stream that chose the best policy, whose episodes would flatter it.
    (scores,) = evaluator(stack_agents([policy.agent]), params, seed_keys([seed], stream=2))
    return {name.removeprefix("eval/"): value for name, value in scores.items()}


def _in_gymnasium(policy: Policy, env: gym.Env, episodes: int, seed: int) -> dict[str, float]:
    policy.check_fits(env)
    env.reset(seed=seed)
    results = []
    for _ in range(episodes):
        (obs, info), rewards, over, memory = env.reset(), [], False, None
        while not over:
            action, memory = policy.step(obs, memory)
            obs, reward, terminated, truncated, info = env.step(action[()])
            rewards.append(float(reward))
            over = terminated or truncated
        succeeded = info.get("is_success", info.get("success"))
        success = {} if succeeded is None else {"success": float(succeeded)}
        results.append({"return": sum(rewards), "length": len(rewards), **success})
    return {name: float(np.mean([result[name] for result in results])) for name in results[0]}

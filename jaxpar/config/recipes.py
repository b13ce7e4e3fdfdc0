"""The settings of a task that has no preset, by its kind and by the hardware."""

import math
from collections.abc import Collection
from typing import Any

from gymnasium import spaces

from jaxpar.agents import AGENTS, DQN, FastSAC
from jaxpar.config.schema import SWEEP, Config, is_of_agent, setting_fields
from jaxpar.core.env import BaseEnv, BaseGoalEnv, Env
from jaxpar.envs.playground.task import PlaygroundTask
from jaxpar.replay import ReplaySettings

CPU_ENVS, ACCELERATOR_ENVS = 16, 2048
EPISODES_EACH = 10  # An env plays at least so many, which limits the envs of a short run.
EVALUATIONS = 10


def choose_agent(env: BaseEnv, given: Collection[str]) -> str:
    """The usual agent for such a task, or else the next that has all the `given` settings."""
    if isinstance(env.action_space, spaces.Discrete):
        names = ["dqn", "ppo", "ars"]
    elif isinstance(env.action_space, spaces.MultiDiscrete):
        names = ["ppo", "ars"]
    elif isinstance(env, BaseGoalEnv):
        names = ["ddpg", "td3", "sac", "tqc", "fastsac", "ppo", "ars"]
    elif isinstance(env, PlaygroundTask):
        names = ["fastsac", "ddpg", "td3", "tqc", "ppo", "ars"]
    else:
        names = ["sac", "ddpg", "td3", "tqc", "fastsac", "ppo", "ars"]
    wanted = {key.removeprefix(SWEEP) for key in given if is_of_agent(key)}
    fitting = (name for name in names if wanted <= setting_fields(AGENTS[name].load()).keys())
    return next(fitting, names[0])


def recipe(
    env: BaseEnv, config: Config, given: Collection[str], accelerated: bool
) -> dict[str, Any]:
    """Flat settings to go beneath the `given` ones, whose values `config` has."""

    def given_or(key: str, default: int) -> int:
        return getattr(config, key) if key in given else default

    agent, horizon, on_host = config.agent, int(env.horizon), not isinstance(env, Env)
    is_fast = isinstance(agent, FastSAC) and not isinstance(env, BaseGoalEnv)
    # Gymnasium's envs are stepped one by one, whatever the hardware.
    most_envs = ACCELERATOR_ENVS if accelerated and not on_host else CPU_ENVS
    most_envs *= 4 if agent.learns_from.on_policy or (is_fast and not accelerated) else 1
    enough_steps = max(config.total_steps, most_envs * EPISODES_EACH * horizon)
    total_steps = given_or("total_steps", enough_steps)
    affordable = _power_of_two(total_steps / (EPISODES_EACH * horizon))
    num_envs = given_or("num_envs", min(most_envs, max(CPU_ENVS, affordable)))

    settings: dict[str, Any] = {
        "total_steps": total_steps,
        "num_envs": num_envs,
        "eval_every": max(1, total_steps // EVALUATIONS),
        "eval_episodes": 10 if on_host else min(100, max(10, 20_000 // horizon)),
        "agent.gamma": round(min(0.99, max(0.8, 1 - 2 / horizon)), 3),
        "agent.anneal_steps": max(1, total_steps // 5) if isinstance(agent, DQN) else total_steps,
    }
    if agent.learns_from.episodic:
        settings["rollout_steps"] = horizon
    elif agent.learns_from.on_policy:
        settings |= _on_policy(num_envs)
    else:
        rollout_steps = given_or("rollout_steps", 4 if is_fast else 10)
        settings |= _off_policy(env, num_envs, rollout_steps, total_steps)
        settings |= _fast_sac(num_envs, settings["agent.gamma"]) if is_fast else {}
    return {key: value for key, value in settings.items() if key in setting_fields(type(agent))}


def _on_policy(num_envs: int) -> dict[str, Any]:
    return {
        "rollout_steps": 32,
        "batch_size": max(128, 4 * num_envs),
        "replay_ratio": 8,
        "agent.final_lr_share": 0.1,
    }


def _off_policy(
    env: BaseEnv, num_envs: int, rollout_steps: int, total_steps: int
) -> dict[str, Any]:
    horizon = int(env.horizon)
    settings = {
        "rollout_steps": rollout_steps,
        "batch_size": min(2048, max(256, 2 * _power_of_two(num_envs))),
        "replay_ratio": 32 if num_envs <= 4 * CPU_ENVS else 16,
        "replay.capacity": max(ReplaySettings.capacity, num_envs * 2 * max(horizon, rollout_steps)),
    }
    if isinstance(env, BaseGoalEnv):
        return settings | {"agent.action_penalty": 0.3}
    return settings | {
        "warmup_steps": min(5000, total_steps // 20),
        "replay.n_step": min(3, horizon),
        "agent.hidden": (128, 128),
        "agent.tau": 0.02,
    }


def _fast_sac(num_envs: int, gamma: float) -> dict[str, Any]:
    """Many cheap steps with few updates each, and a short view ahead."""
    return {
        "batch_size": min(8192, max(256, 4 * _power_of_two(num_envs))),
        "replay_ratio": 8,
        "agent.gamma": min(gamma, 0.98),
        "agent.tau": FastSAC.tau,
        "agent.final_lr_share": 0.3,
    }


def _power_of_two(number: float) -> int:
    return 2 ** int(math.log2(max(1, number)))

"""From a config to the program that it means on this machine, checked before anything compiles."""

import dataclasses
import math
from typing import Any

from jaxpar.agents.naming import agent_name
from jaxpar.config.schema import Config
from jaxpar.core.env import BaseGoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.user_code import GYMNASIUM
from jaxpar.engine.contract import check_contract
from jaxpar.engine.devices import cpu_cores, find_devices, own
from jaxpar.engine.hosts import process_count
from jaxpar.engine.overlap import OverlappedRunner
from jaxpar.engine.program import Program, Sizes
from jaxpar.envs import TASKS
from jaxpar.envs.making import check_physics, make
from jaxpar.physics import Backend


def assemble(config: Config, task: str) -> tuple[Config, Program, list[Any]]:
    """The config with its device count and physics resolved, the program, and the devices."""
    _check_agent(config)
    if task.startswith(GYMNASIUM):
        config = _on_one_device(config)
    kind, steps = config.agent.learns_from, (config.num_envs, config.rollout_steps)
    updates, rows = kind.batching(*steps, config.batch_size, config.replay_ratio)
    devices = _devices(config, rows)
    threads = max(1, cpu_cores() // len(own(devices)))
    backend = Backend.choose(config.physics, devices[0].platform, threads)
    env = make(
        task,
        backend,
        task_options=config.task_options,
        randomize=config.randomize,
        workers=config.workers,
    )
    if task not in TASKS:
        check_contract(env)
    if env.physics:
        check_physics(env, config.physics)
    if config.stop_at_success is not None and not isinstance(env, BaseGoalEnv):
        raise JaxparError(
            f"stop_at_success needs a goal task, and {config.task} is not one. Use stop_at_return."
        )
    replay = kind(config.replay, env, *steps, demonstrated=bool(config.demonstrations))
    replay.check_sizes()
    warmup = max(config.warmup_steps, replay.steps_until_ready * config.num_envs)
    # The iteration that completes the warm-up already learns, unless its rollout arrives late.
    warmup_iterations = math.ceil(warmup / math.prod(steps)) - (0 if config.overlap else 1)
    program = Program(env.make_batch(), replay, Sizes(*steps, updates, rows, warmup_iterations))
    physics = (env.physics or backend).name
    return dataclasses.replace(config, devices=len(devices), physics=physics), program, devices


def _devices(config: Config, rows: int) -> list[Any]:
    """Envs and the `rows` of a batch must divide among those that learn."""
    devices = find_devices(config.platform, config.devices)
    learners = len(OverlappedRunner.divide(devices)[1] if config.overlap else devices)
    steps_in_row = max(1, config.batch_size // rows)
    for name, step in {"num_envs": learners, "batch_size": learners * steps_in_row}.items():
        if (config.num_envs if name == "num_envs" else rows) % learners:
            if config.devices == "auto" and devices[0].platform == "cpu" and process_count() == 1:
                return devices[:1]
            size = getattr(config, name)
            raise JaxparError(
                f"{name} {size} does not divide among {learners} devices. Use a multiple of "
                f"{step}, such as {size + -size % step}."
            )
    return devices


def _on_one_device(config: Config) -> Config:
    several = {
        "devices": config.devices not in ("auto", 1) or process_count() > 1,
        "overlap": config.overlap,
    }
    for setting in filter(several.get, several):
        raise JaxparError(
            f"a Gymnasium task trains on one device, so it cannot take {setting}. "
            "--workers spreads its envs over processes."
        )
    return dataclasses.replace(config, devices=1)


def _check_agent(config: Config) -> None:
    agent, name = config.agent, agent_name(config.agent)
    for key in ("overlap", "prefill", "demonstrations"):
        if agent.learns_from.on_policy and getattr(config, key):
            raise JaxparError(
                f"{name} is on-policy and cannot use {key}: it learns only from its current policy"
            )
    if config.demonstrations and not agent.imitates:
        raise JaxparError(f"{name} cannot imitate demonstrations. Give the dataset as prefill.")

"""What a config adds up to on this machine, worked out and checked before anything compiles."""

import dataclasses
import math
from dataclasses import dataclass

from jaxpar.config.schema import AGENT_NAME, Config, flatten
from jaxpar.config.sweeps import members
from jaxpar.core.env import Env, GoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.hosted import HostedEnv
from jaxpar.engine.contract import check_contract
from jaxpar.engine.devices import cpu_cores, describe, find_devices, own
from jaxpar.engine.hosts import process_count
from jaxpar.engine.overlap import OverlappedRunner
from jaxpar.engine.program import Program, Sizes
from jaxpar.engine.runner import Runner
from jaxpar.envs import TASKS
from jaxpar.envs.hosted_batch import batch_of
from jaxpar.envs.making import GYMNASIUM, check_physics, make
from jaxpar.physics import Backend
from jaxpar.replay import Minibatches, ReplayBuffer
from jaxpar.replay.base import Replay
from jaxpar.training.memory import Memory, estimate

_MAIN_SETTINGS = [
    f"agent.{name}"
    for name in (
        "hidden",
        "lr",
        "gamma",
        "tau",
        "noise",
        "action_penalty",
        "epsilon",
        "initial_std",
    )
]


@dataclass(frozen=True)
class Plan:
    config: Config
    """With the device count and the physics resolved."""
    trainer: Runner

    @property
    def env(self) -> Env:
        return self.trainer.program.envs.env

    @property
    def sizes(self) -> Sizes:
        return self.trainer.program.sizes

    @property
    def iteration_steps(self) -> int:
        return self.sizes.num_envs * self.sizes.rollout_steps

    @property
    def iterations(self) -> int:
        return -(-self.config.total_steps // self.iteration_steps)

    @property
    def eval_iterations(self) -> int:
        return max(1, round(self.config.eval_every / self.iteration_steps))

    @property
    def memory(self) -> Memory:
        return estimate(self.trainer)

    def updates_after(self, iterations: int) -> int:
        return max(0, iterations - self.sizes.warmup_iterations) * self.sizes.updates

    def summary(self) -> dict[str, str]:
        config, sizes = self.config, self.sizes
        drawn = sizes.updates * sizes.batch_size
        env = self.env
        relabels = isinstance(env, GoalEnv) and not config.agent.on_policy
        her = f", HER {config.replay.her}" * relabels
        count = len(members(config))
        seeds = f"{count} agents from seed {config.seed}" if count > 1 else f"seed {config.seed}"
        device = describe(self.trainer.devices)
        if config.overlap:
            apart = self.trainer.collectors != self.trainer.learners
            device += ", half collecting" if apart else "; overlap gains only on an even number"
        updates = f"{sizes.updates:,} updates of {sizes.batch_size:,}"
        updates += f" (replay ratio {drawn / self.iteration_steps:.3g})"
        return {
            "task": f"{config.task}, {flatten(config)[AGENT_NAME]}{her}, {seeds}",
            "agent": _describe_agent(config),
            "device": device,
            "physics": _describe_physics(config, env),
            "iteration": f"{sizes.num_envs:,} envs x {sizes.rollout_steps} steps = "
            f"{self.iteration_steps:,} env steps, then "
            + ("one update" if config.agent.episodic else updates),
            "run": f"{self.iterations:,} iterations: {self.iterations * self.iteration_steps:,} "
            f"env steps, {self.updates_after(self.iterations):,} updates",
            "memory": str(self.memory),
        }


def make_plan(config: Config, task: str | None = None) -> Plan:
    """`task` is where the config's task is found, if that is no longer under its own name."""
    _check_agent(config)
    if (task := task or config.task).startswith(GYMNASIUM):
        config = _on_one_device(config)
    kind = OverlappedRunner if config.overlap else Runner
    devices = find_devices(config.platform, config.devices)
    learners = len(kind.divide(devices)[1])
    shared_out = ["num_envs"] if config.agent.episodic else ["num_envs", "batch_size"]
    uneven = [name for name in shared_out if getattr(config, name) % learners]
    if (
        uneven
        and config.devices == "auto"
        and devices[0].platform == "cpu"
        and process_count() == 1
    ):
        devices = devices[:1]
    elif uneven:
        size = getattr(config, uneven[0])
        raise JaxparError(
            f"{uneven[0]} {size} does not divide among {learners} devices. Use a multiple of "
            f"{learners}, such as {size + -size % learners}."
        )
    threads = max(1, cpu_cores() // len(own(devices)))
    backend = Backend.choose(config.physics, devices[0].platform, threads)
    env = make(task, backend, randomize=config.randomize, workers=config.workers)
    if task not in TASKS:
        check_contract(env)
    if env.physics:
        check_physics(env, config.physics)
    if config.stop_at_success is not None and not isinstance(env, GoalEnv):
        raise JaxparError(f"stop_at_success needs a goal task, and {config.task} is not one")
    replay = _replay(config, env)
    program = Program(batch_of(env), replay, _sizes(config, replay.steps_until_ready))
    agents, seeds = zip(
        *((each.agent, each.seed) for each in members(config).values()), strict=True
    )
    trainer = kind(program, agents, seeds, devices, config.eval_episodes)
    physics = (env.physics or backend).name
    return Plan(dataclasses.replace(config, devices=len(devices), physics=physics), trainer)


def _describe_physics(config: Config, env: Env) -> str:
    if isinstance(env, HostedEnv):
        return f"Gymnasium, in {config.workers} workers" if config.workers > 1 else "Gymnasium"
    if not env.physics:
        return "the task's own, in JAX"
    variants = f", {config.randomize.variants} variants" * bool(config.randomize)
    if reasons := env.physics.fallback_reasons:
        return " ".join([f"{config.physics}{variants}, on the CPU and so slower.", *reasons])
    return (
        config.physics
        + variants
        + ", which may differ from C MuJoCo" * (config.physics == "stock-mjx")
    )


def _describe_agent(config: Config) -> str:
    flat = flatten(config)
    values = {key: config.sweep.get(key, flat[key]) for key in _MAIN_SETTINGS if key in flat}
    return ", ".join(f"{key.partition('.')[2]} {value}" for key, value in values.items())


def _on_one_device(config: Config) -> Config:
    several = {
        "devices": config.devices not in ("auto", 1) or process_count() > 1,
        "seeds or a sweep": len(members(config)) > 1,
        "overlap": config.overlap,
    }
    for setting in filter(several.get, several):
        raise JaxparError(
            f"a Gymnasium task trains one agent on one device, so it cannot take {setting}. "
            "--workers spreads its envs over processes."
        )
    return dataclasses.replace(config, devices=1)


def _check_agent(config: Config) -> None:
    agent, name = config.agent, flatten(config)[AGENT_NAME]
    for key in ("overlap", "prefill", "demonstrations"):
        if agent.on_policy and getattr(config, key):
            raise JaxparError(
                f"{name} is on-policy and cannot use {key}: it learns only from its current policy"
            )
    if config.demonstrations and not agent.imitates:
        raise JaxparError(f"{name} cannot imitate demonstrations. Give the dataset as prefill.")


def _replay(config: Config, env: Env) -> Replay:
    if config.agent.on_policy:
        return Minibatches()
    sizes = config.num_envs, config.rollout_steps
    return ReplayBuffer(config.replay, env, *sizes, demonstrated=bool(config.demonstrations))


def _sizes(config: Config, steps_until_ready: int) -> Sizes:
    steps = config.num_envs * config.rollout_steps
    updates, batch_size = round(config.replay_ratio * steps / config.batch_size), config.batch_size
    if config.agent.episodic:
        updates, batch_size = 1, config.num_envs
    if updates < 1:
        raise JaxparError(
            f"replay_ratio {config.replay_ratio:g} gives no update of {config.batch_size:,} for an "
            f"iteration of {steps:,} steps. Raise it or rollout_steps, or lower batch_size."
        )
    warmup = max(config.warmup_steps, steps_until_ready * config.num_envs)
    # The iteration that completes the warm-up already learns, unless its rollout arrives late.
    warmup_iterations = math.ceil(warmup / steps) - (0 if config.overlap else 1)
    return Sizes(config.num_envs, config.rollout_steps, updates, batch_size, warmup_iterations)

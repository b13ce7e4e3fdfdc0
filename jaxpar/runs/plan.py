"""What a config adds up to on this machine, worked out and checked before anything compiles."""

import dataclasses
import math
from dataclasses import dataclass

import jax

from jaxpar.core.env import GoalEnv
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree
from jaxpar.engine.batched import VmappedEnv
from jaxpar.engine.devices import cpu_cores, describe, find_devices
from jaxpar.engine.program import Program, Sizes
from jaxpar.engine.trainer import Trainer
from jaxpar.envs import make
from jaxpar.physics import Backend
from jaxpar.replay import ReplayBuffer
from jaxpar.runs.config import AGENT_NAME, Config, flatten


@dataclass(frozen=True)
class Plan:
    config: Config
    """With the device count and the physics resolved."""
    trainer: Trainer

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
    def epoch_iterations(self) -> int:
        return max(1, round(self.config.eval_every / self.iteration_steps))

    def updates_after(self, iterations: int) -> int:
        return max(0, iterations - self.sizes.warmup_iterations) * self.sizes.updates

    def summary(self) -> dict[str, str]:
        config, sizes = self.config, self.sizes
        drawn = sizes.updates * sizes.batch_size
        state = self.trainer.state_shapes()
        replay_bytes = _bytes(state[1].replay)
        batch_bytes = replay_bytes * drawn / config.replay.capacity
        goal_task = isinstance(self.trainer.program.envs.env, GoalEnv)
        her = f", HER {config.replay.her}" if goal_task else ""
        return {
            "task": f"{config.task}, {flatten(config)[AGENT_NAME]}{her}, seed {config.seed}",
            "device": describe(self.trainer.devices),
            "physics": config.physics,
            "iteration": f"{sizes.num_envs:,} envs x {sizes.rollout_steps} steps = "
            f"{self.iteration_steps:,} env steps, then {sizes.updates:,} updates of "
            f"{sizes.batch_size:,} (replay ratio {drawn / self.iteration_steps:.3g})",
            "run": f"{self.iterations:,} iterations: {self.iterations * self.iteration_steps:,} "
            f"env steps, {self.updates_after(self.iterations):,} updates",
            "memory": f"{replay_bytes / 1e6:,.0f} MB replay, {batch_bytes / 1e6:,.0f} MB batches, "
            f"{(_bytes(state) - replay_bytes) / 1e6:,.0f} MB networks and envs",
        }


def make_plan(config: Config) -> Plan:
    devices = find_devices(config.platform, config.devices)
    if config.devices == "auto" and devices[0].platform == "cpu":
        devices = devices[: math.gcd(len(devices), config.num_envs, config.batch_size)]
    for name in ("num_envs", "batch_size"):
        if (size := getattr(config, name)) % len(devices):
            raise JaxparError(
                f"{name} {size} does not divide among {len(devices)} devices. Use a multiple of "
                f"{len(devices)}, such as {size + -size % len(devices)}."
            )
    backend = Backend.choose(
        config.physics, devices[0].platform, max(1, cpu_cores() // len(devices))
    )
    env = make(config.task, backend)
    if config.stop_at_success is not None and not isinstance(env, GoalEnv):
        raise JaxparError(f"stop_at_success needs a goal task, and {config.task} is not one")
    replay = ReplayBuffer(config.replay, env, config.num_envs, config.rollout_steps)
    program = Program(VmappedEnv(env), replay, _sizes(config, replay.steps_until_ready))
    trainer = Trainer(program, config.agent, devices, config.seed, config.eval_episodes)
    resolved = {"devices": len(devices), "physics": backend.name}
    return Plan(dataclasses.replace(config, **resolved), trainer)  # type: ignore[arg-type]


def _sizes(config: Config, steps_until_ready: int) -> Sizes:
    steps = config.num_envs * config.rollout_steps
    updates = round(config.replay_ratio * steps / config.batch_size)
    if updates < 1:
        raise JaxparError(
            f"replay_ratio {config.replay_ratio:g} gives no update of {config.batch_size:,} for an "
            f"iteration of {steps:,} steps. Raise it or rollout_steps, or lower batch_size."
        )
    warmup = max(config.warmup_steps, steps_until_ready * config.num_envs)
    # The iteration that completes the warm-up already learns.
    warmup_iterations = math.ceil(warmup / steps) - 1
    return Sizes(
        config.num_envs, config.rollout_steps, updates, config.batch_size, warmup_iterations
    )


def _bytes(shapes: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))

"""An estimate of what a run needs on each device, from shapes alone."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree
from jaxpar.engine.devices import own
from jaxpar.engine.runner import Runner

_STEP_EXTRAS = 32  # bytes, roughly, for the action, reward and flags of a step
_REMEDIES = {
    "replay": "replay.capacity",
    "rollout": "num_envs or rollout_steps",
    "batches": "replay_ratio or rollout_steps",
    "envs": "num_envs or rollout_steps",
    "networks": "agent.hidden or batch_size",
    "checkpointing": "replay.capacity",
}


@dataclass(frozen=True)
class Memory:
    parts: dict[str, float]
    """Bytes on each accelerator, or on a CPU those of the whole process."""
    device: Any
    agents: int

    def __str__(self) -> str:
        return ", ".join(f"{_show(size)} {part}" for part, size in self.parts.items())

    def check_fits(self) -> None:
        needed, room = sum(self.parts.values()), _room(self.device)
        if needed > room:
            largest = max(self.parts, key=self.parts.__getitem__)
            raise JaxparError(
                f"these settings need about {_show(needed)} ({self}), but the "
                f"{self.device.platform.upper()} has {_show(room)} free. Lower {_REMEDIES[largest]}"
                + ", or train fewer agents at once" * (self.agents > 1)
                + "."
            )


def estimate(runner: Runner) -> Memory:
    shared, local = runner.state_shapes
    sizes, learners = runner.program.sizes, own(runner.learners)
    agents, share = len(shared.key), len(learners) / len(runner.learners)
    # For one step of every agent, spread over the processes as the envs are.
    step = 2 * _bytes(local.actors.env_state.obs) / sizes.num_envs + agents * share * _STEP_EXTRAS
    # A layer's activations are as wide as its bias, and the optimiser's copies cover gradients.
    row = _bytes([leaf for leaf in jax.tree.leaves(shared.learner) if leaf.ndim == 2])
    physics = runner.program.envs.env.physics
    working = agents * share * sizes.num_envs * (physics.working_bytes if physics else 0)
    batch = sizes.batch_size * runner.program.replay.steps_in_row
    parts = {
        "rollout" if runner.program.replay.on_policy else "replay": _bytes(local.replay),
        "batches": 2 * step * sizes.updates * batch,
        "envs": 2 * (_bytes(local.actors) + step * sizes.num_envs * sizes.rollout_steps) + working,
        "networks": 2 * len(learners) * _bytes(shared) + row * share * batch,
    }
    if learners[0].platform == "cpu":
        parts["checkpointing"] = 2 * max(map(_bytes, jax.tree.leaves(local)))
    else:
        parts = {part: size / len(learners) for part, size in parts.items()}
    return Memory(parts, learners[0], agents)


@contextlib.contextmanager
def exhaustion_explained() -> Iterator[None]:
    """For when the estimate falls short, or another program takes the memory."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise JaxparError(
            f"the device ran out of memory ({str(error).splitlines()[0]}). Lower num_envs, "
            "replay.capacity or replay_ratio."
        ) from error


def _room(device: Any) -> float:
    if device.platform == "cpu":
        return min([psutil.virtual_memory().available, *job_limits()])
    return (device.memory_stats() or {}).get("bytes_limit", float("inf"))


def job_limits(root: Path = Path("/")) -> list[int]:
    """What Slurm or a container allows this process, through Linux's control groups."""
    own_groups, files = root / "proc/self/cgroup", []
    for line in own_groups.read_text().splitlines() if own_groups.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:  # version 2
                files.append(root / "sys/fs/cgroup" / each / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(root / "sys/fs/cgroup/memory" / each / "memory.limit_in_bytes")
    limits = (file.read_text().strip() for file in files if file.exists())
    return [int(limit) for limit in limits if limit != "max"]


def _bytes(shapes: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _show(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"

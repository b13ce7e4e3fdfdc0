"""What a new run takes from elsewhere: another run's trained agent, and datasets."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from jaxpar.config.schema import Config
from jaxpar.config.sweeps import members
from jaxpar.core.errors import JaxparError
from jaxpar.core.types import PyTree, Transition, by_path
from jaxpar.engine.program import Program
from jaxpar.experience.datasets import load_dataset
from jaxpar.experience.episodes import shard_episodes
from jaxpar.replay import ReplayBuffer
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.folder import Run

Report: TypeAlias = Callable[[str], None]
Preload: TypeAlias = tuple[Callable[..., PyTree], Transition]
"""One of the replay's ways to add steps, and the `[env, rollout, time]` steps for it."""


def preloads(config: Config, program: Program) -> list[Preload]:
    found = []
    if isinstance(replay := program.replay, ReplayBuffer):
        for path, add, limit in [
            (config.demonstrations, replay.add_demonstrations, "demo_capacity"),
            (config.prefill, replay.add, "capacity"),
        ]:
            if path:
                room = f"replay.{limit}", getattr(config.replay, limit)
                steps = load_dataset(path, program.envs.env, room)
                found.append((add, shard_episodes(steps, config.num_envs, config.rollout_steps)))
    return found


def trained_agent(config: Config, like: PyTree, report: Report) -> dict[str, np.ndarray]:
    """The arrays that `init_from` gives to a learner with the shapes of `like`."""
    if not config.init_from:
        return {}
    source = Run.open(config.init_from).alone()
    found = Checkpoints(source).newest_trained(report).arrays
    whole, wanted = (by_path({"learner": x}) for x in (like, config.agent.transferable(like)))
    # Which of an agent's fields hold arrays may depend on settings that are free to change.
    kept = {name.split("/")[1] for name in wanted}
    given = {name for name in found if name.startswith("learner/") and name.split("/")[1] in kept}
    for name in [*wanted, *(given - whole.keys())]:
        theirs, ours = (side[name].shape if name in side else "absent" for side in (found, wanted))
        if theirs != ours:
            raise JaxparError(
                f"the agent of {source.path} does not fit: {name} is {theirs} there and {ours} "
                "here. Both runs need the same agent.name and networks, and tasks with the same "
                "observation and action shapes."
            )
    floor = found.get("learner/codec/public/normalizer/min_std")
    asked = {np.float32(member.agent.min_std) for member in members(config).values()}
    if floor is not None and asked != {floor[()]}:
        report(f"The networks of {source.path} keep the agent.min_std that they had, {floor:g}.")
    return {name: found[name] for name in wanted}
